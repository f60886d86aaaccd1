"""The driver's side of a run: starting its coordinator, showing its progress and keeping its folder."""
