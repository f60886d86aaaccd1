"""`rayps convert`"""

from ..convert_arguments import run

__all__ = ["run"]
