"""The built-in layers, one family to a file."""
