"""Optimizers: the update rules, their compiled form, learning-rate schedules and first values."""
