"""Progressive validation: the metrics of a stream's last rows, each of which was scored before it was learned."""

from collections import deque
from typing import Any

from ...nets.metrics import Metrics


class RecentMetrics:
    """Holds the trainers' latest replies, as few as make up `rows`."""

    def __init__(self, rows: int) -> None:
        self._wanted = rows
        self._parts: deque[Metrics] = deque()
        self._rows = 0

    def add(self, part: Metrics) -> None:
        if not part.rows:
            return
        # Small replies are joined, so that a report costs the same however the rows came.
        if not self._parts or self._parts[-1].rows >= self._wanted // 64:
            self._parts.append(Metrics())  # a reply's own arrays may be read-only
        self._parts[-1].merge(part)
        self._rows += part.rows
        while self._rows - self._parts[0].rows >= self._wanted:
            self._rows -= self._parts.popleft().rows

    def figures(self) -> dict[str, Any]:
        """Return `progressive`, which is like a test's metrics; or nothing, if there are no rows."""
        total = Metrics()
        for part in self._parts:
            total.merge(part)
        return {"progressive": total.report()} if self._parts else {}
