"""Where a Model that an earlier release pickled looks for `load`."""

from .api.model import load

__all__ = ["load"]
