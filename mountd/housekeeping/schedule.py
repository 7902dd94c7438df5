"""What mountd does by itself so that the disk it takes follows the work in it."""

import os
import time
from dataclasses import dataclass

import trio

from cowfs.home import Home
from cowfs.store.store import Store
from cowfs.system.linux import disk_use
from mountd.backends.interface import Backend
from mountd.housekeeping.collecting import Collector
from mountd.state.calls import in_thread, logging_failure
from mountd.state.lineage import Lineage
from mountd.state.locks import Locks
from mountd.workspaces.capturing import Capturer

_INTERVAL = 6 * 3600
_AFTER_A_START = 300
# gc runs once the store has grown by this much, or by half. It waits for a quiet moment, unless the
# growth is many times that.
_GROWTH, _URGENT, _QUIET_SECONDS = 64 << 20, 8, 3
# Seconds between automatic captures, so that a constant writer does not cause too many.
_CAPTURE_PAUSE = 1


@dataclass
class Schedule:
    home: Home
    store: Store
    lineage: Lineage
    locks: Locks
    backend: Backend
    capturer: Capturer
    collector: Collector
    stopping: trio.Event

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._collect_now_and_then)
            nursery.start_soon(self._collect_as_it_grows)
            await self._capture_the_wasteful()

    async def _collect_now_and_then(self) -> None:
        while True:
            last = os.path.getmtime(self.home.last_gc) if os.path.exists(self.home.last_gc) else 0
            await trio.sleep(min(max(last + _INTERVAL - time.time(), _AFTER_A_START), _INTERVAL))
            if not await self._collect(capturing=True):
                await trio.sleep(_INTERVAL)

    async def _collect_as_it_grows(self) -> None:
        collected_at, allowed = 0, _GROWTH
        while True:
            if self.store.added - collected_at < allowed and not self.locks.taken:
                await self.locks.on_taken.park()
            with trio.move_on_after(_QUIET_SECONDS) as quiet:
                await self.locks.on_taken.park()
            is_quiet = quiet.cancelled_caught and not self.locks.taken
            if self.store.added - collected_at >= allowed * (1 if is_quiet else _URGENT):
                await self._collect(capturing=False)
                size = await in_thread(lambda: disk_use(self.home.store) + disk_use(self.home.workspaces))
                collected_at, allowed = self.store.added, max(_GROWTH, size // 2)

    async def _collect(self, *, capturing: bool) -> bool:
        with logging_failure("run gc"):
            await self.collector.collect(dry_run=False, now=False, capturing=capturing)
            return True
        return False

    async def _capture_the_wasteful(self) -> None:
        async def capture(id: str) -> None:
            with logging_failure(f"capture {id}"):
                async with self.locks.lock(id):
                    if self.lineage.is_live(id) and not self.stopping.is_set():
                        await self.capturer.workspace(id, logged=False)

        while True:
            ids = await self.backend.wasteful()
            await trio.sleep(_CAPTURE_PAUSE)
            async with trio.open_nursery() as nursery:
                for id in ids:
                    nursery.start_soon(capture, id)
