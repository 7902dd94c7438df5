"""What changed in a root since the last scan, from inotify."""

import errno
import os
import threading
from contextlib import suppress
from stat import S_ISDIR

from inotify_simple import INotify, flags

from cowfs.linux import inotify_add_watch, mounts
from cowfs.paths import join

_APPEARED = int(flags.CREATE | flags.MOVED_TO)
_WRITTEN = int(flags.MODIFY | flags.CLOSE_WRITE)
_MASK = _APPEARED | _WRITTEN | int(flags.ATTRIB | flags.DELETE | flags.MOVED_FROM)
# Without MASK_ADD, watching a directory again clears its mask for a moment.
_OPTIONS = int(flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK | flags.MASK_ADD)
_LOST_TRACK = int(flags.Q_OVERFLOW | flags.UNMOUNT)
_WATCH_GONE = int(flags.IGNORED)
# Others can change these without this kernel hearing of it.
_REMOTE = (
    b"nfs",
    b"cifs",
    b"smb",
    b"fuse",
    b"9p",
    b"virtiofs",
    b"ceph",
    b"afs",
    b"lustre",
    b"vboxsf",
    b"drvfs",
)
_MAX_PATHS = 500_000


class Marks:
    """A tree of the paths that a scan must look at."""

    __slots__ = ("below", "new_rules", "whole", "written")

    def __init__(self, *, whole: bool = False) -> None:
        self.below: dict[bytes, Marks] = {}
        # Walk all of this directory.
        self.whole = whole
        # Read this file again even if its stat data is the same.
        self.written = False
        # The ignore rules changed from here down.
        self.new_rules = False

    def at(self, path: bytes) -> "Marks":
        marks = self
        for name in path.split(b"/") if path else ():
            marks = marks.below.get(name) or marks.below.setdefault(name, Marks())
        return marks


def add_watch(inotify: int, absolute: bytes) -> int:
    """Before listing the directory, so that no change falls between the two."""
    return inotify_add_watch(inotify, absolute, _MASK | _OPTIONS)


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._directories: dict[int, bytes] = {}
        # By watch and name, since a scout adds watches before the scan has said whose they are.
        self._events: dict[tuple[int, str], int] = {}
        self._lost_track = True
        self._remote_devices: set[int] = set()
        self.inotify: INotify | None = None
        # Without an instance every scan is a walk: slower, and just as right.
        with suppress(OSError):
            self.inotify = INotify(nonblocking=True)

    def close(self) -> None:
        if self.inotify:
            self.inotify.close()

    def watch(self, absolute: bytes, path: bytes) -> os.stat_result:
        """The directory as it is once watched: no event would tell of a change before."""
        try:
            if self.inotify:
                self._directories[add_watch(self.inotify.fileno(), absolute)] = path
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self.lose_track()
        found = os.lstat(absolute)
        if not S_ISDIR(found.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if self.inotify is None or found.st_dev in self._remote_devices:
            self.lose_track()
        return found

    def lose_track(self) -> None:
        self._lost_track = True

    def drain(self) -> None:
        with self._lock:
            # One read takes the whole queue as it stands.
            for watch, mask, _, name in self.inotify.read(timeout=0) if self.inotify else ():
                if mask & _LOST_TRACK or len(self._events) > _MAX_PATHS:
                    self._lost_track = True
                    self._events.clear()
                else:
                    self._events[watch, name] = self._events.get((watch, name), 0) | mask

    def take(self) -> Marks:
        """Every change made before this call.

        The kernel queues an event before the call that caused it returns, so draining is the fence.
        """
        self.drain()
        with self._lock:
            events, self._events = self._events, {}
            marks = Marks(whole=self._lost_track)
            self._lost_track = False
        if marks.whole:
            self._remote_devices = {mount.device for mount in mounts() if mount.kind.startswith(_REMOTE)}
        for (watch, name), mask in events.items():
            if name and (directory := self._directories.get(watch)) is not None:
                mark = marks.at(join(directory, os.fsencode(name)))
                mark.whole |= bool(mask & _APPEARED)
                mark.written |= bool(mask & _WRITTEN)
        for (watch, _), mask in events.items():
            if mask & _WATCH_GONE:
                self._directories.pop(watch, None)
        return marks
