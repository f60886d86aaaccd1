"""Showing a run: its diagnostics, tables for a notebook, and an HTML report that has no script and fetches nothing."""
