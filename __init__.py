"""A parameter server on Ray."""
