"""Making the entry for one file of a root, while others may be writing to it."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISDIR, S_ISREG

from blake3 import blake3

from cowfs.linux import opened
from cowfs.tree.contents import CHUNK, OPEN_IN_ROOT, Contents, blob_id
from cowfs.tree.entry import Content, Entry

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


def unchanged(entry: Entry, found: os.stat_result) -> bool:
    return (
        entry.ctime == found.st_ctime_ns
        and entry.mtime == found.st_mtime_ns
        and entry.inode == found.st_ino
        and entry.size == found.st_size
        and entry.mode == found.st_mode
        and entry.nlink == found.st_nlink
    )


def make_entry(absolute: bytes, found: os.stat_result, content: Content, source_id: bytes = b"") -> Entry:
    mode, _, _, nlink, uid, gid, size, _, _, _ = found
    link = 0
    if nlink > 1 and not S_ISDIR(mode):
        # With ctime, so that names seen at different versions are not taken for one file.
        identity = b"%d %d %d" % (found.st_dev, found.st_ino, found.st_ctime_ns)
        link = int.from_bytes(blake3(identity).digest(7)) + 1
    return Entry(
        mode,
        size,
        found.st_mtime_ns,
        found.st_ctime_ns,
        found.st_atime_ns,
        uid,
        gid,
        found.st_ino,
        found.st_blocks,
        content,
        source_id,
        nlink,
        link,
        _user_xattrs(absolute),
        False,
        found.st_rdev,
    )


def _user_xattrs(absolute: bytes) -> dict[bytes, bytes] | None:
    try:
        names = os.listxattr(absolute, follow_symlinks=False)
        if not names:
            return None
        user = [name for name in sorted(names) if name.startswith("user.")]
        return {os.fsencode(n): os.getxattr(absolute, n, follow_symlinks=False) for n in user} or None
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.ENODATA, errno.EACCES):
            return None
        raise


def _chunks(fd: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK):
        wanted = min(CHUNK, size - offset)
        chunk = os.pread(fd, wanted, offset)
        if len(chunk) < wanted:
            raise KeepsChanging
        yield chunk


def _open_regular(fd: int) -> os.stat_result:
    found = os.fstat(fd)
    if not S_ISREG(found.st_mode):
        raise FileNotFoundError
    settle(found.st_ctime_ns)
    return found


def _still(fd: int, found: os.stat_result) -> bool:
    now = os.fstat(fd)
    return (now.st_ctime_ns, now.st_size) == (found.st_ctime_ns, found.st_size)


def holds_blob(absolute: bytes, found: os.stat_result, algorithm: str, blob: bytes) -> bool:
    with opened(absolute, OPEN_IN_ROOT) as fd, suppress(KeepsChanging):
        if _open_regular(fd).st_ino == found.st_ino:
            return blob_id(algorithm, found.st_size, _chunks(fd, found.st_size)) == blob and _still(fd, found)
    return False


def store_file(contents: Contents, algorithm: str, absolute: bytes, *, mapped: bool) -> tuple[Entry, bool]:
    """One version of the file, and whether its stat data can be trusted to tell of the next."""
    for _ in range(_ATTEMPTS):
        with opened(absolute, OPEN_IN_ROOT) as fd, suppress(KeepsChanging):
            found = _open_regular(fd)
            size = found.st_size
            stored, source_id = contents.put(algorithm, size, _chunks(fd, size))
            settled = not mapped and _still(fd, found)
            # A log that only grows never settles, but reads the same twice.
            if settled or blob_id(algorithm, size, _chunks(fd, size)) == source_id:
                return make_entry(absolute, found, stored, source_id), settled
    raise KeepsChanging
