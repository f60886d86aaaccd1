"""The only floor that imports Ray: thin actors around the plain classes, their placement and their restarts."""
