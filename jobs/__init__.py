"""What users call: the command line, the Python API, presets and reports."""
