"""The Python API: `train`, `Result`, `Model`, `Cluster` and its tables."""
