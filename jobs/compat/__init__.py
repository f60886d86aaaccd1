"""Translating PaddlePaddle's and SINGA's fields. Nothing below `jobs` reads them."""
