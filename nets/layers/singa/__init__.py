"""The image and RBM layers, which only SINGA's jobs use."""
