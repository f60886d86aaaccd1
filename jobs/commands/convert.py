"""`rayps convert`"""

from ..convert import run

__all__ = ["run"]
