"""What the passes over tile programs share: walking them, and questions about their integers and their windows."""
