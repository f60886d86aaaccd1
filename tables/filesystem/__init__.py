"""Paths on any file system that Arrow knows, for data and saves alike, with retries of passing errors."""
