"""System calls and /proc files that the standard library does not cover."""

import ctypes
import errno
import fcntl
import os
import re
import signal
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from stat import S_ISDIR
from typing import NamedTuple

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

libc = ctypes.CDLL(None, use_errno=True)
_FICLONE = 0x40049409
_AT_FDCWD = -100
_STATX_INO_BTIME = 0x900
# Past this many files, one flush of the filesystem is cheaper than one for each.
FSYNC_LIMIT = 32


def check(result: int, path: bytes | None = None) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), path)


@contextmanager
def opened(path: str | bytes, flags: int = os.O_RDONLY, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o600, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def rename(old_dir: int, old: bytes, new_dir: int, new: bytes, flags: int) -> None:
    check(libc.renameat2(old_dir, old, new_dir, new, flags), new)


def inotify_add_watch(inotify: int, path: bytes, mask: int) -> int:
    check(watch := libc.inotify_add_watch(inotify, path, mask), path)
    return int(watch)


def reflink(source: int, target: int) -> bool:
    """Share the blocks of one file with another. False where the filesystem cannot."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def is_open_for_writing(directory: int, name: bytes) -> bool:
    """The kernel refuses a read lease on such a file. False if this user may not ask."""
    try:
        with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, directory) as fd:
            # A writer that comes before we close would otherwise end us with SIGIO.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False


def write_all(fd: int, data: bytes | memoryview, offset: int) -> None:
    done = os.pwrite(fd, data, offset)
    while done < len(data):
        done += os.pwrite(fd, data[done:], offset + done)


def write_sparse(fd: int, chunks: Iterator[bytes]) -> None:
    """Fill an empty file, leaving holes where a chunk is all zeros."""
    size = 0
    for chunk in chunks:
        if chunk != bytes(len(chunk)):
            write_all(fd, chunk, size)
        size += len(chunk)
    os.ftruncate(fd, size)


def make_durable(directory: str | bytes, paths: Collection[str] | Collection[bytes] = ()) -> None:
    """Flush `directory`, and `paths` on its filesystem, to the disk. Paths that are gone are skipped."""
    with opened(directory) as top:
        one_by_one = len(paths) <= FSYNC_LIMIT
        try:
            for path in paths if one_by_one else ():
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with suppress(FileNotFoundError, NotADirectoryError), opened(path, flags, top) as fd:
                    os.fsync(fd)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG):
                raise
            one_by_one = False
        if not one_by_one:
            check(libc.syncfs(top))
        os.fsync(top)


def disk_use(path: str, *, own_only: bool = False) -> int:
    """Bytes. With `own_only`, without files that have another name."""
    total, stack, seen = 0, [path], set()
    while stack:
        with suppress(FileNotFoundError):
            found = os.lstat(path := stack.pop())
            if S_ISDIR(found.st_mode):
                stack += [f"{path}/{name}" for name in os.listdir(path)]
            elif found.st_nlink > 1 and (own_only or found.st_ino in seen):
                continue
            seen.add(found.st_ino)
            total += found.st_blocks * 512
    return total


def directory_identity(path: bytes) -> tuple[int, int]:
    """Inode and birth time: a new directory often gets the inode of the one just deleted."""
    buffer = ctypes.create_string_buffer(256)
    check(libc.statx(_AT_FDCWD, path, 0, _STATX_INO_BTIME, buffer), path)
    inode, seconds, nanoseconds = struct.unpack_from("=32xQ40xqI", buffer)
    return inode, seconds * 10**9 + nanoseconds


class Mount(NamedTuple):
    path: bytes
    device: int
    kind: bytes


def _unescape(path: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), path)


def mounts(pid: int | str = "self") -> list[Mount]:
    """The mount table. Reading it touches no mount, so a dead or hung one does no harm."""
    found = []
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        for line in table:
            fields = line.split(b" ")
            device = os.makedev(*map(int, fields[2].split(b":")))
            found.append(Mount(_unescape(fields[4]), device, fields[fields.index(b"-") + 1]))
    return found
