"""Hearing of each file on a filesystem whose link count or attributes change. It needs the superuser."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from cowfs.system.linux import AT_FDCWD, check, libc, opened

# Closed on exec, not blocking, with no limit on its queue, and naming files by their handles.
_FLAGS = 0x1 | 0x2 | 0x10 | 0x200
_ADD_FILESYSTEM, _ATTRIB = 0x101, 0x4
# An event's length; and where its handle starts, after its header and the filesystem's id.
_LENGTH, _HANDLE = struct.Struct("=I"), 36
_MAX_HANDLE = 128


def start(directory: bytes) -> int | None:
    """A descriptor for the events of the filesystem of `directory`, or None if fanotify is not allowed."""
    fd: int = libc.fanotify_init(_FLAGS, os.O_RDONLY)
    if fd < 0:
        return None
    with suppress(OSError), opened(directory) as top:
        handle = ctypes.create_string_buffer(_LENGTH.pack(_MAX_HANDLE), _MAX_HANDLE + 8)
        check(libc.name_to_handle_at(AT_FDCWD, directory, handle, ctypes.byref(ctypes.c_int()), 0))
        check(again := libc.open_by_handle_at(top, handle, os.O_PATH))
        os.close(again)
        check(libc.fanotify_mark(fd, _ADD_FILESYSTEM, ctypes.c_uint64(_ATTRIB), AT_FDCWD, directory))
        return fd
    os.close(fd)
    return None


def changed_files(fd: int, directory: bytes) -> Iterator[int]:
    """A descriptor of each file that has had an event and still exists, valid until the next is asked for."""
    handles = set()
    with suppress(BlockingIOError):
        while events := os.read(fd, 1 << 20):
            at = 0
            while at < len(events):
                end = at + _LENGTH.unpack_from(events, at)[0]
                handles.add(events[at + _HANDLE : end])
                at = end
    # The directory is open only meanwhile, since that prevents unmounting the filesystem.
    with opened(directory) as top:
        for handle in filter(None, handles):
            if (file := libc.open_by_handle_at(top, handle, os.O_PATH | os.O_CLOEXEC)) >= 0:
                try:
                    yield file
                finally:
                    os.close(file)
