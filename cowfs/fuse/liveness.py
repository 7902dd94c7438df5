"""The lock that makes a provider the only writer of its journal, and by which others find its pid."""

import fcntl
import os
import struct

from cowfs.home import Home
from cowfs.system.linux import opened

LOCK_FILE = "provider.lock"
_FLOCK = struct.Struct("hhqqi4x")


def claim(home: Home, workspace: str) -> None:
    """Take the workspace's provider lock until this process ends. Waits for a provider that is leaving."""
    fcntl.lockf(
        os.open(f"{home.workspace(workspace)}/{LOCK_FILE}", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX
    )


def provider_pid(home: Home, workspace: str) -> int | None:
    try:
        with opened(f"{home.workspace(workspace)}/{LOCK_FILE}") as fd:
            answer = fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK or pid <= 0 else int(pid)
