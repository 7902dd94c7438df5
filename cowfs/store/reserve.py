"""Disk space that is reserved, so that deleting things still works on a full disk."""

import os
import shutil
from contextlib import suppress

from cowfs.system.linux import opened

_SIZE, _STEP = 2 << 20, 128 << 10


def fill(path: str) -> None:
    with suppress(OSError), opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        if os.fstat(fd).st_size < _SIZE and shutil.disk_usage(path).free > 2 * _SIZE:
            os.posix_fallocate(fd, 0, _SIZE)


def release(path: str) -> bool:
    """Free a part of the reserve, since other writers may take what is freed. False if none was left."""
    try:
        size = os.path.getsize(path)
        os.truncate(path, max(size - _STEP, 0))
    except OSError:
        return False
    return size > 0
