"""Choosing nodes for shards and their backups."""

from collections import Counter
from collections.abc import Iterable, Sequence


def holders_first(nodes: Sequence[str], holders: Iterable[str]) -> list[str]:
    """Order nodes so that those which hold shards come first."""
    holding = set(holders)
    return sorted(nodes, key=lambda node: node not in holding)


def spread(current: Sequence[str], count: int, nodes: Sequence[str]) -> tuple[list[int], list[str]]:
    """Spread `count` shards evenly over the first of some nodes, given the node of each shard that there is.

    Returns the numbers of the shards that stay, and a node for each new one.
    """
    held = Counter(current)
    fullest_first = sorted(nodes[:count], key=lambda node: -held[node])
    room = Counter(fullest_first[number % len(fullest_first)] for number in range(count))
    kept = []
    for number, node in enumerate(current):
        if room[node]:
            room[node] -= 1
            kept.append(number)
    return kept, list(room.elements())


def emptiest(nodes: Sequence[str], taken: Iterable[str], other_than: str) -> str | None:
    """Return the node that is least often `taken`, or None if there is only that other one."""
    load = Counter(taken)
    return min((node for node in nodes if node != other_than), key=lambda node: load[node], default=None)
