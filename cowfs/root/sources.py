"""Noticing a write to a source file under a name that no watched directory has.

A directory's watch does not hear of a hard link that is made to one of its files, nor of writes through
it. So each source file gets a watch of its own, and those for which none is left are compared at each scan.
In a large root, where fanotify is allowed, only the files of which it tells need either.
"""

import os
import threading
from contextlib import suppress

from cowfs.paths import relative, within
from cowfs.root import fanotify
from cowfs.root.findings import Findings
from cowfs.root.watcher import Watcher
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees

# For fewer source files than this, watches cost less than hearing of a whole filesystem.
LARGE = 10_000


class SourceFiles:
    """Watches a root's source files. A scan has `lock` throughout; `catch_up` takes it by itself."""

    def __init__(self, root: bytes, watcher: Watcher) -> None:
        self._root = root
        self._top = root.rstrip(b"/") + b"/"
        self._watcher = watcher
        self.lock = threading.Lock()
        self._fanotify: int | None = None
        self._clear()

    def _clear(self) -> None:
        # Both give the ctime that the last scan saw.
        self.waiting: dict[bytes, int] = {}
        self._unwatched: dict[bytes, int] = {}
        self._changed: set[bytes] = set()
        # With fanotify: the inodes of all source files; those of which it has told, and whose path in the
        # root is not known yet; and the paths of the others of which it has told.
        self._inodes: set[int] = set()
        self._nameless: set[int] = set()
        self._told_of: set[bytes] = set()

    def close(self) -> None:
        if self._fanotify is not None:
            # The kernel takes some milliseconds to close it.
            threading.Thread(target=os.close, args=(self._fanotify,), daemon=True).start()
            self._fanotify = None

    def begin_walk(self) -> None:
        """Forget every file, since a walk is about to look at them all."""
        self._clear()
        self.close()
        self._fanotify = fanotify.start(self._root) if self._watcher.is_watching else None

    @property
    def has_events(self) -> bool:
        return self._fanotify is not None

    def events(self) -> int | None:
        """A descriptor, for the caller to close, that is readable when `catch_up` has events; or None."""
        with self.lock:
            return None if self._fanotify is None else os.dup(self._fanotify)

    def note(self, found: Findings, *, is_walk: bool) -> None:
        if self._fanotify is not None and (
            len(self._watcher.devices) > 1 or (is_walk and len(found.sources) < LARGE)
        ):
            self.close()
            if not is_walk:
                self._watcher.lose_track()
        if self._fanotify is None:
            self.waiting.update(zip(found.sources, found.ctimes, strict=True))
            return
        self._inodes.update(found.inodes)
        if self._told_of:
            pairs = zip(found.sources, found.ctimes, strict=True)
            self.waiting.update((path, ctime) for path, ctime in pairs if path in self._told_of)

    def catch_up(self, count: int) -> None:
        """Between scans, read events and watch up to `count` files, which spares the next scan that."""
        with self.lock:
            self._read_events()
            self._watch_some(count)

    def take_changed(self, trees: Trees, tree: Entry | None) -> set[bytes]:
        """The source files of `tree` that may have changed, and of which no directory's watch may tell."""
        self._read_events()
        if self._watcher.has_lost_track:
            return set()
        if tree and self._nameless:
            files = trees.walk(tree, only=lambda entry: bool(entry.source_id))
            named = {path for path, entry in files if entry.inode in self._nameless and not entry.is_dir}
            self._changed |= named
            self._told_of |= named
            # The scan notes again those that are still source files.
            self._inodes -= self._nameless
            self._nameless = set()
        self._watch_some(len(self.waiting))
        self.waiting = {}
        changed, self._changed = self._changed | self._watcher.take_unwatched(), set()
        changed.update(path for path, ctime in self._unwatched.items() if self._differs(path, ctime))
        for path in changed:
            self._unwatched.pop(path, None)
        return changed

    def _read_events(self) -> None:
        try:
            for fd in () if self._fanotify is None else fanotify.changed_files(self._fanotify, self._root):
                if (found := os.fstat(fd)).st_ino in self._inodes:
                    self._told(found, os.readlink(b"/proc/self/fd/%d" % fd))
        except OSError:
            self._watcher.lose_track()

    def _told(self, found: os.stat_result, name: bytes) -> None:
        """Note a fanotify event for a source file. `name` is from the kernel, and may be out of date."""
        with suppress(OSError):
            if os.path.samestat(found, os.lstat(name)):
                if within(name, self._root):
                    self._changed.add(path := relative(name, self._top))
                    self._told_of.add(path)
                # With no other name it is that one, or another file that has got a source file's old inode.
                if found.st_nlink == 1:
                    return
        self._nameless.add(found.st_ino)

    def _watch_some(self, count: int) -> None:
        for _ in range(min(count, len(self.waiting))):
            path, ctime = self.waiting.popitem()
            self._unwatched.pop(path, None)
            if not self._watcher.watch_file(self._top + path, path):
                self._unwatched[path] = ctime
            elif self._differs(path, ctime):
                self._changed.add(path)

    def _differs(self, path: bytes, ctime: int) -> bool:
        try:
            return os.lstat(self._top + path).st_ctime_ns != ctime
        except OSError:
            return True
