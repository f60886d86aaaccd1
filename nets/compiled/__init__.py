"""A net's training pass as a program of routines over fixed buffers. The layer graph is its twin and its fallback."""
