"""Showing a run: tables for a notebook, and a report of HTML and SVG that has no script and fetches nothing."""
