import logging
import os
from contextlib import suppress

import trio

from cowfs.errors import Refused
from cowfs.protocol.requests import GetDaemon
from cowfs.protocol.results import Daemon, Provider
from cowfs.protocol.streams import explain
from cowfs.store.store import Table
from mountd.context import Context
from mountd.discarding import cancel_run
from mountd.mount_points import take_down
from mountd.records import Workspace, as_path

log = logging.getLogger(__name__)


async def status(ctx: Context, request: GetDaemon) -> Daemon:
    running = {each.id: (each, p) for each in ctx.lineage.workspaces() if (p := ctx.supervisor.running(each))}
    counts: dict[str, int | None] = {}

    async def count(id: str) -> None:
        counts[id] = await running[id][1].ping()

    async with trio.open_nursery() as nursery:
        for id in running:
            nursery.start_soon(count, id)
    providers = [
        Provider(each.name, p.pid, as_path(each.path), counts[id]) for id, (each, p) in running.items()
    ]
    unfinished = [each for each in ctx.lineage.places() if ctx.store.has(Table.PLANS, each.id.encode())]
    return Daemon(os.getpid(), providers, ctx.upgrades.code, [as_path(each.path) for each in unfinished])


async def stop(ctx: Context, *, upgrading: bool) -> Daemon:
    """For an upgrade, a mount that is in use goes on with the provider that it has."""
    async with trio.open_nursery() as nursery:
        for workspace in ctx.lineage.workspaces():
            if workspace.mounted and not (upgrading and ctx.leases.on(workspace.id)):
                nursery.start_soon(_stop, ctx, workspace, not upgrading)
    ctx.spare.stop()
    return Daemon(None, [], ctx.upgrades.code)


async def _stop(ctx: Context, workspace: Workspace, even_if_busy: bool) -> None:
    try:
        for recorded in ctx.runs.of({workspace.id}):
            await cancel_run(ctx, recorded)
        async with ctx.locks.hold(workspace.id):
            with suppress(Refused):
                await take_down(ctx, workspace.id, even_if_busy=even_if_busy)
    except Exception as error:
        log.error("cannot unmount %s: %s", workspace.name, explain(error))
