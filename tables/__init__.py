"""Sharded tables in mapped memory: key index, rows, update rules, clients and the saved form."""

from ..protos.system import require_linux

require_linux()
