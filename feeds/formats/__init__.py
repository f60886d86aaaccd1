"""The parsers, one for each format: from a block of a file to a batch."""
