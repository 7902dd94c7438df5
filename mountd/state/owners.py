"""The process whose end also ends a lease, a run, a session or a workspace."""

from functools import cache
from pathlib import Path

import psutil
from msgspec import Struct

from cowfs.errors import Refused


class Owner(Struct, frozen=True):
    pid: int
    boot: str
    # Hundredths of a second since the boot, which no change of the clock moves.
    started: int

    @property
    def is_alive(self) -> bool:
        return _owner(self.pid) == self


def owner_of(pid: int | None) -> Owner:
    if owner := _owner(pid or 0):
        return owner
    raise Refused(f"mountd cannot see the process {pid}", "run cowfs in the same pid namespace as mountd")


def _owner(pid: int) -> Owner | None:
    try:
        booted, process = psutil.boot_time(), psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1:
            return None
        return Owner(pid, _boot(), round((process.create_time() - booted) * 100))
    except (psutil.NoSuchProcess, ValueError):
        return None


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
