"""Layers, the graph that joins them, and metrics."""
