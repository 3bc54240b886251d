"""The optional passes. Each keeps every result bit for bit, and any of them can be switched off."""
