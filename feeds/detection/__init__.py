"""Telling a file's format from a look at it."""
