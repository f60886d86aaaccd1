"""Noticing that test or prediction data spells its values otherwise than the training data did."""
