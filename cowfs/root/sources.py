"""Noticing a write to a source file under a name that no watched directory has.

A directory's watch does not hear of a hard link that is made to one of its files, nor of writes through
it. So each source file gets a watch of its own, and those for which none is left are compared at each scan.
"""

import os
from collections.abc import Mapping

from cowfs.root.watcher import Watcher


class SourceFiles:
    """Used by one thread at a time."""

    def __init__(self, root: bytes, watcher: Watcher) -> None:
        self._top = root.rstrip(b"/") + b"/"
        self._watcher = watcher
        # Both give the ctime that the last scan saw.
        self.waiting: dict[bytes, int] = {}
        self._unwatched: dict[bytes, int] = {}
        self._changed: set[bytes] = set()

    def clear(self) -> None:
        """Forget every file, since a walk is about to look at them all."""
        self.waiting, self._unwatched, self._changed = {}, {}, set()

    def note(self, ctimes: Mapping[bytes, int]) -> None:
        self.waiting.update(ctimes)

    def watch_some(self, count: int) -> None:
        for _ in range(min(count, len(self.waiting))):
            path, ctime = self.waiting.popitem()
            self._unwatched.pop(path, None)
            if not self._watcher.watch_file(self._top + path, path):
                self._unwatched[path] = ctime
            elif self._differs(path, ctime):
                self._changed.add(path)

    def take_changed(self) -> set[bytes]:
        """The source files that have changed since they were noted, and of which no event may tell."""
        self.watch_some(len(self.waiting))
        self.waiting = {}
        changed, self._changed = self._changed | self._watcher.take_unwatched(), set()
        changed.update(path for path, ctime in self._unwatched.items() if self._differs(path, ctime))
        for path in changed:
            self._unwatched.pop(path, None)
        return changed

    def _differs(self, path: bytes, ctime: int) -> bool:
        try:
            return os.lstat(self._top + path).st_ctime_ns != ctime
        except OSError:
            return True
