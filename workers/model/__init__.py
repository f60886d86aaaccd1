"""Running a net on a batch: one training step, or evaluation."""
