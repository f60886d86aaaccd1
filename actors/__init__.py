"""The only code that imports Ray: thin actors around the lower floors, and their placement."""
