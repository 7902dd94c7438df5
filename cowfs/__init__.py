"""Private mounts of a checkout, made in milliseconds and merged back afterwards."""

from cowfs.api import Fork, Place, Workspace, daemon_status, fsck, gc, open, start_daemon, stop_daemon
from cowfs.errors import CheckFailed, Conflicted, CowfsError, Fault, Held, Refused

__all__ = [
    "CheckFailed",
    "Conflicted",
    "CowfsError",
    "Fault",
    "Fork",
    "Held",
    "Place",
    "Refused",
    "Workspace",
    "daemon_status",
    "fsck",
    "gc",
    "open",
    "start_daemon",
    "stop_daemon",
]
