"""Reading one file of a root, while others may be writing to it."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISREG

from msgspec.structs import replace

from cowfs.root.entries import make_entry
from cowfs.system.linux import opened
from cowfs.tree.contents import CHUNK, OPEN_IN_ROOT, Contents, blob_id
from cowfs.tree.entry import Entry

# The clock that the kernel stamps files with.
_CLOCK_REALTIME_COARSE = 5
_SECOND = 10**9
_ATTEMPTS = 5


class KeepsChanging(Exception):
    pass


def file_clock() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def settle(ctime: int) -> None:
    """Wait until another write would get another ctime. Only then does stat data stand for content."""
    until = ctime if ctime % _SECOND else ctime + _SECOND
    while 0 <= until - file_clock() <= _SECOND:
        time.sleep(0.001)


def _chunks(fd: int, size: int, absolute: bytes) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK):
        wanted = min(CHUNK, size - offset)
        try:
            chunk = os.pread(fd, wanted, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, absolute) from None
        if len(chunk) < wanted:
            raise KeepsChanging
        yield chunk


def _open_regular(fd: int, absolute: bytes) -> os.stat_result:
    found = os.fstat(fd)
    if not S_ISREG(found.st_mode):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), absolute)
    settle(found.st_ctime_ns)
    return found


def _still(fd: int, ctime: int, size: int) -> bool:
    now = os.fstat(fd)
    return (now.st_ctime_ns, now.st_size) == (ctime, size)


def matches_blob(absolute: bytes, found: Entry, algorithm: str, blob: bytes) -> bool:
    with opened(absolute, OPEN_IN_ROOT) as fd, suppress(KeepsChanging):
        if _open_regular(fd, absolute).st_ino == found.inode:
            size, chunks = found.size, _chunks(fd, found.size, absolute)
            return blob_id(algorithm, size, chunks) == blob and _still(fd, found.ctime, size)
    return False


def store_file(
    contents: Contents, algorithm: str, absolute: bytes, earlier: Entry | None, *, mapped: bool
) -> tuple[Entry, bool]:
    """Store one version of a file. Returns its entry, and whether stat data will show the next change."""
    for _ in range(_ATTEMPTS):
        with opened(absolute, OPEN_IN_ROOT) as fd, suppress(KeepsChanging):
            found = _open_regular(fd, absolute)
            size = found.st_size
            stored, source_id = contents.put(algorithm, size, _chunks(fd, size, absolute), earlier)
            settled = not mapped and _still(fd, found.st_ctime_ns, size)
            # A log that only grows never settles, but reads the same twice.
            if settled or blob_id(algorithm, size, _chunks(fd, size, absolute)) == source_id:
                return replace(make_entry(absolute, found), content=stored, source_id=source_id), settled
    raise KeepsChanging
