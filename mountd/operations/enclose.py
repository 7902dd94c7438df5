import os
import time
from pathlib import Path

import trio

from cowfs.paths import join, relative, within
from cowfs.protocol.requests import Enclose
from cowfs.protocol.results import Run
from cowfs.protocol.steps import Enclosure
from cowfs.settings import load_settings
from mountd.capturing import capture_workspace, tree_if_readable
from mountd.context import Context
from mountd.hosts.entering import covers
from mountd.leases import Lease
from mountd.owners import owner_of
from mountd.records import as_path, new_id
from mountd.runs import Recorded

_MAX_WORD = 4096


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
        owner, (generation, write) = owner_of(request.address.pid), ctx.history.stored_generation(workspace)
        words = [word[:_MAX_WORD] for word in request.command[:_MAX_WORD]]
        run = Run(new_id(), workspace.name, words, "running", None, time.time(), None, generation, None)
        recorded = Recorded(run, workspace.id, owner, (workspace.tree.source_id, None))
        ctx.leases.take(run.id, Lease(workspace.id, owner, f"the run {run.id}", None))
        await ctx.lineage.save(writes=[write, ctx.runs.write(recorded)], anyway=True)
    line = ctx.lineage.line(workspace)
    tops = [*line[0].layout.items(), *((b"", each.path) for each in line[1:])]
    caller = b"" if request.address.id else os.fsencode(request.address.directory)
    inside = [join(prefix, relative(caller, top)) for prefix, top in tops if within(caller, top)]
    ids = {each.id for each in line}
    return Enclosure(
        id=workspace.id,
        name=workspace.name,
        run=run.id,
        mount=as_path(workspace.path),
        subdirectory=as_path(inside[0] if inside else b""),
        ancestors=[(Path(top), Path(cover)) for top, cover in covers(ctx, workspace).items()],
        others=[as_path(each.path) for each in ctx.lineage.workspaces() if each.id not in ids],
        private_git=Path(ctx.home.private_git(workspace.id)),
        pools=Path(ctx.home.pools(workspace.root)),
        caches=caches,
        lost=[as_path(path) for path in lost],
    )
