"""Space that is held back, so that deleting things still works on a full disk."""

import os
import shutil
from contextlib import suppress

from cowfs.linux import opened

_LARGEST = 32 << 20


def fill(path: str) -> None:
    disk = shutil.disk_usage(os.path.dirname(path))
    size = min(_LARGEST, disk.total // 16)
    with suppress(OSError), opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        if os.fstat(fd).st_size < size and disk.free > 2 * size:
            os.posix_fallocate(fd, 0, size)


def release(path: str) -> bool:
    """Half of what is left, since a writer may take it before the next need. False if that is nothing."""
    try:
        size = os.path.getsize(path)
        os.truncate(path, size // 2)
    except OSError:
        return False
    return size > 4096
