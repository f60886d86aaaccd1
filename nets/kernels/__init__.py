"""The kernels that layers share: matrix products and pooled lookups."""
