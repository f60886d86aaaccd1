"""Importing PaddlePaddle's saved sparse tables."""
