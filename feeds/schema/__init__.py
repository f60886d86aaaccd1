"""Deciding from a sample what each column means."""
