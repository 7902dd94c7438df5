import os
import time
from itertools import count

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.fuse import mounting
from cowfs.linux import directory_identity, make_durable
from cowfs.protocol.requests import Fork
from cowfs.protocol.results import Forked
from cowfs.settings import load_settings
from cowfs.store.store import Write
from cowfs.tree.entry import Entry
from mountd.applying import recover
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.lineage import bare_name, check_name
from mountd.mount_points import check_mount_point, default_mount_point
from mountd.records import Place, Root, Workspace, as_path, new_id

# Names and mount points are unique across parents. This lock is taken after any other.
_NAMES = "names"


async def fork(ctx: Context, request: Fork) -> Forked:
    mounting.check_fuse()
    parent = await ctx.lineage.find(request.address, forking=True)
    root = ctx.lineage.root_of(parent)
    allow_other = request.allow_other or load_settings(root.path).allow_other
    # Once before the slow part, to refuse quickly.
    _name_and_mount_point(ctx, root, request)
    id = new_id()
    # Out of order, but nobody else knows the new id yet.
    async with ctx.locks.hold(id):
        async with ctx.locks.hold(parent.id):
            parent, tree, base, writes = await _starting_point(ctx, parent.id, request)
            await trio.to_thread.run_sync(_make_scratch_directory, ctx.home.workspace(id))
            async with ctx.locks.hold(_NAMES):
                name, path = _name_and_mount_point(ctx, root, request)
                workspace = Workspace(
                    id=id,
                    name=name,
                    root=root.id,
                    parent=parent.id,
                    root_identity=directory_identity(root.path)
                    if isinstance(parent, Root)
                    else parent.root_identity,
                    created=time.time(),
                    path=path,
                    made_mount_point=not os.path.exists(path) or request.at is None,
                    allow_other=allow_other,
                    base=base,
                    tree=tree,
                    segment=0,
                    excludes=ctx.roots.reader(root).excludes if isinstance(parent, Root) else parent.excludes,
                )
                generation = ctx.history.generation(workspace, tree)
                writes.append(ctx.history.event(workspace, "fork", generation))
                await ctx.lineage.save(parent, workspace, writes=writes)
        try:
            await ctx.supervisor.provider(workspace)
            if request.keep_all:
                await ctx.roots.keep(root, None)
        except Exception:
            await _abandon(ctx, workspace)
            raise
    if isinstance(parent, Root):
        ctx.roots.keep_in_background(parent)
    return Forked(id, name, as_path(path), "mounted", generation, [])


async def _starting_point(ctx: Context, id: str, request: Fork) -> tuple[Place, Entry, Entry, list[Write]]:
    """The parent, the new workspace's tree and base, and what to save with them."""
    parent = ctx.lineage.place(id)
    if request.source is not None:
        generation, is_the_parents = ctx.history.resolve(parent, request.source)
        return parent, generation.tree, generation.tree if is_the_parents else generation.base, []
    if isinstance(parent, Workspace):
        parent = await capture_workspace(ctx, id)
        return parent, parent.tree, parent.tree, []
    await recover(ctx, parent)
    parent, writes = await ctx.roots.snapshot(parent, lazy=request.lazy)
    assert parent.tree
    return parent, parent.tree, parent.tree, writes


def _name_and_mount_point(ctx: Context, root: Root, request: Fork) -> tuple[str, bytes]:
    taken = {each.name for each in ctx.lineage.workspaces(root.id)}
    if request.name is None:
        name = next(name for number in count(1) if (name := f"agent-{number}") not in taken)
    else:
        name = bare_name(request.name)
        check_name(name)
    if name in taken:
        raise Refused(
            f"there is already a workspace named {name}",
            f"choose another name, or run `cowfs discard {name}`",
        )
    path = os.fsencode(request.at) if request.at else default_mount_point(ctx, root, name)
    check_mount_point(ctx, root, path, chosen=request.at is not None)
    return name, path


def _make_scratch_directory(path: str) -> None:
    os.mkdir(path)
    make_durable(os.path.dirname(path))


async def _abandon(ctx: Context, workspace: Workspace) -> None:
    """A fork that fails leaves its name free."""
    await ctx.supervisor.stop(workspace, even_if_busy=True)
    await ctx.lineage.save(replace(workspace, trashed=time.time()))
