"""Ending a provider that makes an operation wait and does nothing. Its journal has all that it took."""

import logging
from collections.abc import Callable
from contextlib import suppress

import psutil
import trio

from cowfs.fuse import liveness
from cowfs.home import Home
from mountd.backends.supervisor import Provider
from mountd.state.lineage import Lineage
from mountd.state.locks import Locks
from mountd.state.records import Workspace

log = logging.getLogger(__name__)

# Seconds without an answer: for a provider that uses no processor time either, and for one that does.
_PATIENCE, _PATIENCE_WHILE_BUSY = 10, 600


async def watch_providers(home: Home, lineage: Lineage, locks: Locks) -> None:
    watched: set[str] = set()

    async def watch(workspace: Workspace) -> None:
        if pid := liveness.provider_pid(home, workspace.id):
            with suppress(psutil.NoSuchProcess):
                await _watch(Provider(home, workspace, pid), lambda: workspace.id in locks.taken)
        watched.remove(workspace.id)

    async with trio.open_nursery() as nursery:
        while True:
            if not locks.taken:
                await locks.on_taken.park()
            await trio.sleep(1)
            for workspace in filter(None, map(lineage.if_live, locks.taken - watched)):
                watched.add(workspace.id)
                nursery.start_soon(watch, workspace)


async def _watch(provider: Provider, is_waited_for: Callable[[], bool]) -> None:
    process = psutil.Process(provider.pid)
    asked = worked = trio.current_time()
    used = sum(process.cpu_times()[:2])
    while is_waited_for() and await provider.ping() is None:
        await trio.sleep(0.1)
        if (now_used := sum(process.cpu_times()[:2])) > used:
            used, worked = now_used, trio.current_time()
        if trio.current_time() > min(worked + _PATIENCE, asked + _PATIENCE_WHILE_BUSY):
            log.warning("the provider of %s hangs; ending it", provider.name)
            process.kill()
            return
