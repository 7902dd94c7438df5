import os
from pathlib import Path

import trio

from cowfs.errors import Refused
from cowfs.paths import within
from cowfs.protocol.requests import Enclose
from cowfs.protocol.results import Enclosure
from cowfs.settings import load_settings
from mountd.capturing import capture_workspace, tree_if_readable
from mountd.context import Context
from mountd.records import Place, Workspace, as_path


async def enclose(ctx: Context, request: Enclose) -> Enclosure:
    found = await ctx.lineage.find_workspace(request.address)
    root_tree = await tree_if_readable(ctx, found.root)
    async with ctx.locks.hold(found.id):
        workspace = await capture_workspace(ctx, found.id)
    if not ctx.supervisor.running(workspace):
        raise Refused(f"{workspace.name} is not mounted", f"run `cowfs mount {workspace.name}` first")
    lost = await trio.to_thread.run_sync(list, ctx.differ(workspace).lost(workspace.tree, root_tree))
    line: list[Place] = [workspace]
    while isinstance(line[0], Workspace):
        line.insert(0, ctx.lineage.place(line[0].parent))
    caller = b"" if request.address.id else os.fsencode(request.address.directory)
    inside = [caller[len(each.path) :].lstrip(b"/") for each in line if within(caller, each.path)]
    ids = {each.id for each in line}
    return Enclosure(
        name=workspace.name,
        mount=as_path(workspace.path),
        subdirectory=as_path(inside[0] if inside else b""),
        ancestors=[as_path(each.path) for each in line[:-1]],
        others=[as_path(each.path) for each in ctx.lineage.workspaces() if each.id not in ids],
        private_git=Path(ctx.home.private_git(workspace.id)),
        pools=Path(ctx.home.pools(workspace.root)),
        caches=[Path(cache) for cache in load_settings(line[0].path).caches],
        lost=[as_path(path) for path in lost],
    )
