"""The one way to files on any file system that Arrow knows, for data and saves alike, with retries."""
