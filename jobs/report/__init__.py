"""A run's report: one page of HTML and SVG, with no script, that fetches nothing."""

from .page import page

__all__ = ["page"]
