import os
from pathlib import Path

from cowfs.protocol.requests import Enclose
from cowfs.protocol.steps import Enclosure
from cowfs.settings import load_settings
from mountd.context import Context
from mountd.state.addresses import in_tree
from mountd.state.calls import in_thread
from mountd.state.owners import owner_of
from mountd.state.records import as_path
from mountd.workspaces.entering import covers


async def enclose(ctx: Context, request: Enclose) -> Enclosure:
    found = await ctx.addresses.find_workspace(request.address)
    root_tree = await ctx.capturer.tree_if_readable(found.root)
    async with ctx.locks.lock(found.id):
        workspace = await ctx.capturer.workspace(found.id)
        ctx.backend.check_mounted(workspace)
        lost = await in_thread(list, ctx.differs.of(workspace).lost(workspace.tree, root_tree))
        caches = [Path(cache) for cache in load_settings().caches]
        if request.confine:
            ctx.doors.open(workspace.id)
        run = await ctx.runner.begin(workspace, request.command, owner_of(request.address.pid))
    line = ctx.lineage.line(workspace)
    tops = [*line[0].layout.items(), *((b"", each.path) for each in line[1:])]
    caller = b"" if request.address.id else os.fsencode(request.address.directory)
    ids = {each.id for each in line}
    return Enclosure(
        id=workspace.id,
        name=workspace.name,
        run=run.id,
        mount=as_path(workspace.path),
        subdirectory=as_path(in_tree(caller, tops) or b""),
        ancestors=[(Path(top), Path(cover)) for top, cover in covers(ctx.lineage, workspace).items()],
        others=[as_path(each.path) for each in ctx.lineage.workspaces() if each.id not in ids],
        private_git=Path(ctx.home.private_git(workspace.id)),
        pools=Path(ctx.home.pools(workspace.root)),
        caches=caches,
        lost=[as_path(path) for path in lost],
    )
