"""One folder for each pass of the IR: text in, and text out."""
