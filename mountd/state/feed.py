"""The latest events, for `cowfs watch`. Readers ask for them, so a slow reader delays nobody."""

import time
from collections import deque
from itertools import islice
from typing import Any

import trio

from cowfs.protocol.results import Notice

_CAPACITY = 4096


class Feed:
    def __init__(self) -> None:
        # From the clock, so that a revision of an earlier mountd is simply too old.
        self.revision = time.time_ns() // 1000
        self._notices: deque[tuple[str, Notice]] = deque(maxlen=_CAPACITY)
        self.grew = trio.lowlevel.ParkingLot()

    def add(self, root: str, kind: str, name: str | None, **more: Any) -> None:
        self.revision += 1
        self._notices.append((root, Notice(kind, self.revision, time.time(), name, **more)))
        self.grew.unpark_all()

    def since(self, revision: int, roots: set[str]) -> list[Notice] | None:
        """The events of those roots after `revision`, or None if some of them have been dropped."""
        if not 0 <= (count := self.revision - revision) <= len(self._notices):
            return None
        latest = islice(self._notices, len(self._notices) - count, None)
        return [notice for root, notice in latest if root in roots]
