"""Running a user's own `torch.nn.Module` as a layer."""
