"""What a workspace would share with its parent by accident: things outside, and running processes."""

import os
from contextlib import suppress
from stat import S_ISREG, S_ISSOCK

import psutil
from msgspec.structs import replace

from cowfs.paths import is_a_dependency, within
from cowfs.relocation.finding import pid_in
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Entry

_SYSTEM = (b"/usr", b"/bin", b"/lib", b"/lib64", b"/etc", b"/dev", b"/proc", b"/sys", b"/nix", b"/snap")
_MAX_COPY = 16 << 20
# A file's time and a process's start come from clocks that can be this far apart.
_SLACK = 2


def is_safe_to_share(path: bytes, target: bytes) -> bool:
    """Whether the symlink at `path` leads to a dependency, a program, or something that cannot be written."""
    real = os.path.realpath(target)
    if is_a_dependency(path) or any(within(real, top) for top in _SYSTEM):
        return True
    is_a_program = os.path.isfile(real) and os.access(real, os.X_OK)
    return is_a_program or (os.path.exists(real) and not os.access(real, os.W_OK))


def private_copy(target: bytes, link: Entry) -> tuple[Entry, bytes] | None:
    """An entry and bytes to stand in for a symlink to a small file. None for any other target."""
    with suppress(OSError):
        if S_ISREG((found := os.stat(target)).st_mode) and found.st_size <= _MAX_COPY:
            with open(target, "rb") as file:
                return replace(link, mode=found.st_mode, mtime=found.st_mtime_ns), file.read(_MAX_COPY)
    return None


def belongs_to_a_live_process(contents: Contents, entry: Entry) -> bool:
    """Whether a file is a socket, or has the id of a process that has been running since it was written."""
    if S_ISSOCK(entry.mode):
        return True
    with suppress(psutil.Error):
        return psutil.Process(pid_in(contents.whole(entry)) or 0).create_time() < entry.mtime / 1e9 + _SLACK
    return False
