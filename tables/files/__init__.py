"""The files of a save: its manifest, and rows as Parquet. docs/saved-format.md gives the format."""
