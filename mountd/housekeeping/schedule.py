"""What mountd does by itself so that the disk it takes follows the work in it."""

import logging
import os
import time

import trio

from cowfs.protocol.streams import explain
from cowfs.system.linux import disk_use
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.housekeeping.collecting import collect

log = logging.getLogger(__name__)
_INTERVAL = 6 * 3600
_AFTER_A_START = 300
# gc runs once the store has grown by this much, or by half. It waits for a quiet moment, unless the
# growth is many times that.
_GROWTH, _URGENT, _QUIET_SECONDS = 64 << 20, 8, 3
# So that a writer that never stops is captured in few steps.
_CAPTURE_PAUSE = 1


async def collect_now_and_then(ctx: Context) -> None:
    while True:
        last = os.path.getmtime(ctx.home.last_gc) if os.path.exists(ctx.home.last_gc) else 0
        await trio.sleep(min(max(last + _INTERVAL - time.time(), _AFTER_A_START), _INTERVAL))
        if not await _collect(ctx, capturing=True):
            await trio.sleep(_INTERVAL)


async def collect_as_it_grows(ctx: Context) -> None:
    collected_at, allowed = 0, _GROWTH
    while True:
        if ctx.store.added - collected_at < allowed and not ctx.locks.held:
            await ctx.locks.taken.park()
        with trio.move_on_after(_QUIET_SECONDS) as quiet:
            await ctx.locks.taken.park()
        is_quiet = quiet.cancelled_caught and not ctx.locks.held
        if ctx.store.added - collected_at >= allowed * (1 if is_quiet else _URGENT):
            await _collect(ctx, capturing=False)
            size = await trio.to_thread.run_sync(
                lambda: disk_use(ctx.home.store) + disk_use(ctx.home.workspaces)
            )
            collected_at, allowed = ctx.store.added, max(_GROWTH, size // 2)


async def _collect(ctx: Context, *, capturing: bool) -> bool:
    try:
        await collect(ctx, dry_run=False, now=False, capturing=capturing)
    except Exception as error:
        log.warning("gc failed: %s", explain(error))
        return False
    return True


async def capture_wasteful_journals(ctx: Context) -> None:
    async def capture(id: str) -> None:
        try:
            async with ctx.locks.hold(id):
                if ctx.lineage.is_live(id) and not ctx.stopping:
                    await capture_workspace(ctx, id, logged=False)
        except Exception as error:
            log.warning("cannot capture %s: %s", id, explain(error))

    while True:
        ids = await ctx.supervisor.wasteful()
        await trio.sleep(_CAPTURE_PAUSE)
        async with trio.open_nursery() as nursery:
            for id in ids:
                nursery.start_soon(capture, id)
