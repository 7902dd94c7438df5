"""Keeping ignored files, so that a workspace still has them once the root changes them."""

import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from typing import NamedTuple

import psutil

from cowfs.paths import is_a_dependency
from cowfs.store.store import SMALL, Table, Write
from cowfs.tree.contents import Contents, Lost
from cowfs.tree.entry import InRoot

_MAX_BUDGET = 8 << 30
# How much a fork keeps before it returns.
_FORK_FILES, _FORK_BYTES = 100_000, 2 << 30
_LOOSE_SIZE = 256 << 10
_LOOSE_COUNT = 100
_BATCH_FILES = 500
_BATCH_BYTES = 32 << 20


@contextmanager
def _low_priority() -> Iterator[None]:
    """Lower this thread's disk priority. Not its CPU priority: it would have the GIL while it waits."""
    thread = psutil.Process(threading.get_native_id())
    thread.ionice(psutil.IOPRIO_CLASS_BE, 7)
    try:
        yield
    finally:
        thread.ionice(psutil.IOPRIO_CLASS_NONE)


def default_budget(home: str) -> int:
    return min(shutil.disk_usage(home).free // 10, _MAX_BUDGET)


def total_key(root: str) -> bytes:
    """The key of the record of how much of its budget a root has used. gc counts that afresh."""
    return f"{root} total".encode()


class Offer(NamedTuple):
    content: InRoot
    # Whether it is a source file that a lazy fork left in the root.
    source: bool
    # Whether it lies outside any ignored directory.
    loose: bool


class Keeper:
    def __init__(self, root: str, contents: Contents) -> None:
        self._contents = contents
        self._total_key = total_key(root)
        # The files that scans have offered, by path. Only a fork makes them worth keeping.
        self._offered: dict[bytes, Offer] = {}
        self._sources: dict[bytes, InRoot] = {}
        # The next to keep is last.
        self._queue: list[InRoot] = []
        self._over_budget: list[InRoot] = []
        # Paths that may have changed with no event, as when a link to one is made elsewhere.
        self._doubted: set[bytes] = set()
        self._lock = threading.Lock()
        self._batch_lock = threading.Lock()
        # For a fork that is keeping files: the bytes done, and the bytes in all.
        self.progress = (0, 0)

    def offer(self, offers: Iterable[Offer]) -> None:
        for offer in offers:
            self._offered[offer.content.path] = offer
            if offer.source:
                self._sources[offer.content.path] = offer.content

    def doubt(self, contents: Iterable[InRoot]) -> None:
        """Have the next scan look at these files again, or each later fork would start with them lost."""
        with self._lock:
            self._doubted.update(content.path for content in contents)

    def doubt_unkept(self, *, also_waiting: bool) -> None:
        """Doubt the files that the next `begin` will queue and, with `also_waiting`, those queued before."""
        self.doubt(offer.content for offer in self._offered.values())
        if also_waiting:
            self.doubt(self._queue + self._over_budget)

    def take_doubted(self) -> set[bytes]:
        with self._lock:
            doubted, self._doubted = self._doubted, set()
        return doubted

    def keep_sources(self) -> bool:
        """Keep the source files that a lazy fork left. False if one has changed since the last scan."""
        writes = [
            self._keep(content) for content in self._sources.values() if self._contents.at_risk(content)
        ]
        if writes:
            self._contents.store.commit(filter(None, writes))
        self._sources = {}
        return all(writes)

    def begin(self, room: int, budget: int | None = None) -> list[bytes]:
        """Keep the newly offered files, as far as `room` bytes and the `budget` go, and queue the rest.

        A few small files, such as `.env`, are kept even with no room. Returns the paths of the files that
        changed before they could be kept.
        """
        offered, self._offered = self._offered, {}
        if not offered:
            return []
        small = [content for content, _, loose in offered.values() if loose and content.size <= _LOOSE_SIZE]
        small.sort(key=lambda content: (b"/.env" not in b"/" + content.path, content.path.count(b"/")))
        now, later = {content.path: content for content in small[:_LOOSE_COUNT]}, {}
        with self._batch_lock:
            total, room = self._total(), min(room, _FORK_BYTES)
            room = room if budget is None else min(room, budget - total)
            for content in sorted((offer.content for offer in offered.values()), key=self._rank):
                if len(now) < _FORK_FILES and content.size <= room:
                    now[content.path], room = content, room - content.size
                elif content.path not in now:
                    later[content.path] = content
            with self._lock:
                earlier = (each for each in (*self._over_budget, *self._queue) if each.path not in offered)
                self._queue = sorted((*earlier, *later.values()), key=self._rank, reverse=True)
                self._over_budget = []
            try:
                return self._keep_now(list(filter(self._contents.at_risk, now.values())), total)
            except BaseException:
                self._offered = offered
                raise
            finally:
                self.progress = (0, 0)

    def _keep_now(self, contents: list[InRoot], total: int) -> list[bytes]:
        done, size, writes, changed = 0, sum(content.size for content in contents), [], []
        # Threads pay only for large files, whose hashing and writing need no GIL.
        with ThreadPoolExecutor(2) as threads:
            small, large = ([c for c in contents if (c.size > SMALL) == wanted] for wanted in (False, True))
            results = chain(map(self._keep, small), threads.map(self._keep, large))
            for content, write in zip(small + large, results, strict=True):
                writes.append(write) if write else changed.append(content.path)
                self.progress = (done := done + content.size), size
        if writes:
            self._contents.store.commit([*writes, (Table.KEPT, self._total_key, b"%d" % (total + size))])
        return changed

    def unkept(self) -> list[InRoot]:
        """The files that are still waiting to be kept, or that are beyond the budget."""
        with self._lock:
            return self._queue + self._over_budget

    def _total(self) -> int:
        return int(self._contents.store.record(Table.KEPT, self._total_key) or 0)

    def keep_some(self, budget: int | None) -> bool:
        """Keep one batch of files; False once none is left. A `budget` of None is unlimited."""
        if not self._queue and budget is not None:
            return False
        with self._batch_lock, _low_priority():
            if budget is None:
                with self._lock:
                    self._queue += self._over_budget
                    self._over_budget = []
            writes: list[Write] = []
            size = looked_at = 0
            total = self._total()
            while size < _BATCH_BYTES and looked_at < _BATCH_FILES and (content := self._next()):
                looked_at += 1
                if not self._contents.at_risk(content):
                    continue
                if budget is not None and total + size + content.size > budget:
                    self._over_budget.append(content)
                elif write := self._keep(content):
                    writes.append(write)
                    size += content.size
            if writes:
                self._contents.store.commit([*writes, (Table.KEPT, self._total_key, b"%d" % (total + size))])
            return looked_at > 0

    def _next(self) -> InRoot | None:
        with self._lock:
            return self._queue.pop() if self._queue else None

    def _keep(self, content: InRoot) -> Write | None:
        with suppress(Lost, PermissionError):
            return Table.KEPT, content.kept_key, self._contents.keep(content)
        self.doubt([content])
        return None

    def _rank(self, content: InRoot) -> tuple[bool, bool, bool]:
        """The order of keeping: source files, dependencies, build output; within each, small ones first."""
        dependency = is_a_dependency(content.path)
        return content.path not in self._sources, not dependency, content.size > _LOOSE_SIZE
