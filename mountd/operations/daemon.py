import logging
import os
from contextlib import suppress

import trio

from cowfs.errors import Fault
from cowfs.protocol import provider as calls
from cowfs.protocol.requests import GetDaemon
from cowfs.protocol.results import Daemon, Provider
from cowfs.protocol.streams import explain
from cowfs.store.store import Table
from mountd.context import Context
from mountd.mount_points import take_down
from mountd.records import Workspace, as_path

log = logging.getLogger(__name__)

_ANSWER_TIMEOUT = 1


async def status(ctx: Context, request: GetDaemon) -> Daemon:
    providers = []
    for workspace in ctx.lineage.workspaces():
        if provider := ctx.supervisor.running(workspace):
            requests = None
            with trio.move_on_after(_ANSWER_TIMEOUT), suppress(Fault):
                requests = await provider.call(calls.CountRequests(), int)
            providers.append(Provider(workspace.name, provider.pid, as_path(workspace.path), requests))
    unfinished = [each for each in ctx.lineage.places() if ctx.store.record(Table.PLANS, each.id.encode())]
    return Daemon(os.getpid(), providers, ctx.code, [as_path(each.path) for each in unfinished])


async def stop(ctx: Context) -> Daemon:
    async with trio.open_nursery() as nursery:
        for workspace in ctx.lineage.workspaces():
            if workspace.mounted:
                nursery.start_soon(_stop, ctx, workspace)
    return Daemon(None, [], ctx.code)


async def _stop(ctx: Context, workspace: Workspace) -> None:
    async with ctx.locks.hold(workspace.id):
        try:
            await take_down(ctx, workspace.id, even_if_busy=True)
        except Exception as error:
            # Its journal still has everything.
            log.error("cannot capture %s: %s", workspace.name, explain(error))
            with suppress(Exception):
                await ctx.supervisor.stop(workspace, even_if_busy=True)
