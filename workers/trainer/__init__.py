"""The trainer: its data source, and the one loop that trains in every mode."""
