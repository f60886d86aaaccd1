"""`rayps convert`: write the kvfiles that SINGA's jobs read."""

from ..convert_arguments import run

__all__ = ["run"]
