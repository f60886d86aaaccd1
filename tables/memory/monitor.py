"""How much more memory tables may take before Ray or the kernel would kill a process instead."""

import time
from pathlib import Path

MEMINFO = Path("/proc/meminfo")
CGROUP = Path("/sys/fs/cgroup")

_SHARE_LEFT_FREE = 0.08  # Ray starts killing workers at 5%, and a last save needs some room
_TRUSTED_DIVISOR = 256
_TRUSTED_S = 1
_credit = 0
_credit_until = 0.0

# A container's limit, its use, and the part of that which the kernel can drop: under cgroup v2, then v1.
_CGROUP_NAMES = (
    ("memory.max", "memory.current", "memory.stat", ("inactive_file", "active_file")),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        ("total_inactive_file", "total_active_file"),
    ),
)


def _read_counters(path: Path) -> dict[str, int]:
    return {words[0].rstrip(":"): int(words[1]) for words in map(str.split, path.read_text().splitlines())}


def spare_bytes() -> int:
    """Return how many more bytes may be taken, under the tighter of the node's and the container's limits."""
    machine = _read_counters(MEMINFO)
    limits = [(1024 * machine["MemTotal"], 1024 * machine["MemAvailable"])]
    for limit_name, used_name, stat_name, droppable in _CGROUP_NAMES:
        limit = (CGROUP / limit_name).read_text().strip() if (CGROUP / limit_name).exists() else "max"
        if limit != "max":
            stat = _read_counters(CGROUP / stat_name) if (CGROUP / stat_name).exists() else {}
            used = int((CGROUP / used_name).read_text()) - sum(stat.get(name, 0) for name in droppable)
            limits.append((int(limit), int(limit) - used))
    return min(int(free - _SHARE_LEFT_FREE * total) for total, free in limits)


def has_room(wanted: int) -> bool:
    """Return whether `wanted` more bytes may be taken.

    Reading the counters is slow, so a good answer is trusted for a small share of the room, and for a short time.
    """
    global _credit, _credit_until
    if wanted > _credit or time.monotonic() > _credit_until:
        spare = spare_bytes()
        if wanted > spare:
            return False
        _credit = wanted + (spare - wanted) // _TRUSTED_DIVISOR
        _credit_until = time.monotonic() + _TRUSTED_S
    _credit -= wanted
    return True
