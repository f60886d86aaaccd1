"""What only SINGA's jobs need: inputs of records, a fixed number of steps, and SINGA's checkpoint files."""
