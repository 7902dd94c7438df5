import os

import trio

from cowfs.protocol.requests import GetDaemon
from cowfs.protocol.results import Daemon, Provider
from mountd.context import Context
from mountd.state.records import Workspace, as_path


async def status(ctx: Context, request: GetDaemon) -> Daemon:
    workspaces = ctx.lineage.workspaces()
    providers: dict[str, Provider | None] = dict.fromkeys(each.id for each in workspaces)

    async def ask(workspace: Workspace) -> None:
        providers[workspace.id] = await ctx.backend.describe(workspace)

    async with trio.open_nursery() as nursery:
        for each in workspaces:
            nursery.start_soon(ask, each)
    unfinished = [as_path(each.path) for each in ctx.lineage.places() if ctx.history.has_a_plan(each.id)]
    return Daemon(os.getpid(), list(filter(None, providers.values())), ctx.code, unfinished)
