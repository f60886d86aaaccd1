"""Labelled examples of a fixed size, in the stores that SINGA's input layers read."""
