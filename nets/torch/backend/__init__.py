"""Running a whole net through PyTorch, on a GPU or on the CPU."""
