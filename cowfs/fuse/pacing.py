"""When the relay polls, when it sleeps, and when it lets trio run.

A tick of trio costs more than a request does, so trio gets a turn only when it has something to do.
"""

import os
import select
from collections.abc import Callable
from time import monotonic

import trio

# This function is public in trio.testing, but that imports pytest if it can.
from trio._core import wait_all_tasks_blocked  # type: ignore[attr-defined]

# Waking a sleeping process costs more than most requests do. On a busy machine, polling costs more still.
_SPIN = 200e-6
_CORES = len(os.sched_getaffinity(0))
# How long requests may delay trio's descriptors, and its timers and other tasks.
_LOOK = 1e-3
_TURN = 30e-3


def _trios_epoll() -> int:
    with os.scandir("/proc/self/fd") as fds:
        return next(int(fd.name) for fd in fds if os.readlink(fd) == "anon_inode:[eventpoll]")


class Pacing:
    def __init__(self, device: int) -> None:
        self._device = device
        self._trio, self._both = select.poll(), select.poll()
        self._trio.register(epoll := _trios_epoll(), select.POLLIN)
        for fd in (device, epoll):
            self._both.register(fd, select.POLLIN)
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        self._has_a_core = True
        self._next_look = self._next_turn = 0.0

    def turn_is_due(self) -> bool:
        now = monotonic()
        if now < self._next_look:
            return False
        self._next_look = now + _LOOK
        return now > self._next_turn or bool(self._trio.poll(0))

    async def turn(self) -> None:
        # One checkpoint could leave a task ready to run, of which no descriptor would tell.
        await wait_all_tasks_blocked()
        self._next_turn = monotonic() + _TURN
        runnable = int(os.pread(self._load, 100, 0).split()[3].partition(b"/")[0])
        self._has_a_core = runnable <= _CORES + 1

    def read_soon(self, read: Callable[[memoryview], int | None], buffer: memoryview) -> int | None:
        """Wait briefly for a request and read it. Returns its size, or None if trio is due first."""
        if self._has_a_core:
            deadline = monotonic() + _SPIN
            while monotonic() < deadline:
                if size := read(buffer):
                    return size
                os.sched_yield()
        self._both.poll(_TURN * 1000)
        return read(buffer)

    async def sleep(self) -> None:
        """Let trio run until a request comes."""
        await trio.lowlevel.wait_readable(self._device)
        await self.turn()
