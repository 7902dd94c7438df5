"""Ending a provider that keeps an operation waiting and does nothing. Its journal has all that it took."""

import logging
from contextlib import suppress

import psutil
import trio

from cowfs.fuse import liveness
from mountd.context import Context

log = logging.getLogger(__name__)

# Without an answer: for one that uses no processor time either, and for one that does.
_PATIENCE, _PATIENCE_WHILE_BUSY = 10, 600


async def watch_providers(ctx: Context) -> None:
    watched: set[str] = set()

    async def watch(id: str) -> None:
        with suppress(psutil.NoSuchProcess):
            await _watch(ctx, id)
        watched.remove(id)

    while True:
        if not ctx.locks.held:
            await ctx.locks.taken.park()
        await trio.sleep(1)
        for id in set(filter(ctx.lineage.is_live, ctx.locks.held)) - watched:
            watched.add(id)
            ctx.nursery.start_soon(watch, id)


async def _watch(ctx: Context, id: str) -> None:
    if (pid := liveness.provider_pid(ctx.home, id)) is None:
        return
    process = psutil.Process(pid)
    asked = worked = trio.current_time()
    used = sum(process.cpu_times()[:2])
    while id in ctx.locks.held and (workspace := ctx.lineage.if_live(id)):
        if await ctx.supervisor.reach(workspace, pid).ping() is not None:
            return
        await trio.sleep(0.1)
        if (now_used := sum(process.cpu_times()[:2])) > used:
            used, worked = now_used, trio.current_time()
        if trio.current_time() > min(worked + _PATIENCE, asked + _PATIENCE_WHILE_BUSY):
            log.warning("the provider of %s hangs; ending it", workspace.name)
            process.kill()
            return
