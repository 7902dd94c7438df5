import os
from pathlib import Path

import trio
from msgspec.structs import replace

from cowfs.paths import join, within
from cowfs.protocol.requests import Enclose, TakeLease
from cowfs.protocol.results import Enclosure
from cowfs.settings import load_settings
from mountd.capturing import capture_workspace, tree_if_readable
from mountd.context import Context
from mountd.operations.lease import take
from mountd.records import as_path


async def enclose(ctx: Context, request: Enclose) -> Enclosure:
    found = await ctx.addresses.find_workspace(request.address)
    root_tree = await tree_if_readable(ctx, found.root)
    async with ctx.locks.hold(found.id):
        workspace = await capture_workspace(ctx, found.id)
        ctx.supervisor.serving(workspace)
        lost = await trio.to_thread.run_sync(list, ctx.differ(workspace).lost(workspace.tree, root_tree))
        caches = [Path(cache) for cache in load_settings().caches]
        if request.confine:
            ctx.doors.open(workspace.id)
        lease = await take(ctx, TakeLease(replace(request.address, id=workspace.id), request.purpose, None))
    line = ctx.lineage.line(workspace)
    tops = [*line[0].layout.items(), *((b"", each.path) for each in line[1:])]
    caller = b"" if request.address.id else os.fsencode(request.address.directory)
    inside = [join(prefix, caller[len(top) :].lstrip(b"/")) for prefix, top in tops if within(caller, top)]
    ids = {each.id for each in line}
    return Enclosure(
        id=workspace.id,
        name=workspace.name,
        lease=lease,
        mount=as_path(workspace.path),
        subdirectory=as_path(inside[0] if inside else b""),
        ancestors=[(as_path(top), as_path(join(workspace.path, prefix))) for prefix, top in tops[:-1]],
        others=[as_path(each.path) for each in ctx.lineage.workspaces() if each.id not in ids],
        private_git=Path(ctx.home.private_git(workspace.id)),
        pools=Path(ctx.home.pools(workspace.root)),
        caches=caches,
        lost=[as_path(path) for path in lost],
    )
