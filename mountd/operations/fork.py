import os
import time
from contextlib import suppress
from itertools import count

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.fuse import mounting
from cowfs.linux import directory_identity, make_durable
from cowfs.paths import show
from cowfs.protocol.requests import Fork
from cowfs.protocol.results import Forked
from cowfs.settings import load_settings
from mountd.capturing import tree_if_readable
from mountd.context import Context
from mountd.lineage import bare_name, check_name
from mountd.locks import NAMES
from mountd.mount_points import check_mount_point, default_mount_point
from mountd.records import Root, Workspace, as_path, new_id
from mountd.starting import Start, check_out, find_start, furnish


async def fork(ctx: Context, request: Fork) -> Forked:
    mounting.check_fuse()
    parent = await ctx.lineage.find(request.address, forking=True)
    root = ctx.lineage.root_of(parent)
    # Once before the slow part, to refuse quickly.
    _name_and_mount_point(ctx, root, request)
    id = new_id()
    # Out of order, but nobody else knows the new id yet.
    async with ctx.locks.hold(id):
        # A generation may be the root's, whose repositories only a scan can list.
        if request.source is not None:
            await tree_if_readable(ctx, root.id)
        async with ctx.locks.hold(parent.id):
            start = await find_start(ctx, parent.id, request)
            async with ctx.locks.hold(NAMES):
                workspace, warnings = await _register(ctx, id, start, request)
        try:
            await ctx.supervisor.provider(workspace)
            if request.keep_all:
                await ctx.roots.keep(root, None)
            if start.revision:
                workspace = await check_out(ctx, id, start.revision)
                event = ctx.history.event(
                    workspace, "fork", ctx.history.generation(workspace, workspace.tree)
                )
                await ctx.lineage.save(workspace, writes=[event])
        except Exception:
            # A fork that fails leaves its name free.
            await ctx.supervisor.stop(workspace, even_if_busy=True)
            await ctx.lineage.save(replace(workspace, trashed=time.time()))
            raise
    ctx.nursery.start_soon(_flush_repositories, ctx, id)
    if isinstance(parent, Root):
        ctx.roots.keep_in_background(parent)
        if (
            (above := ctx.lineage.root_above(root))
            and not workspace.repositories
            and not request.address.is_root
        ):
            warnings.append(f"forked only this directory, as a root of its own, not {show(above.path)}")
    generation = ctx.history.generation(workspace, workspace.tree)
    return Forked(
        id,
        workspace.name,
        as_path(workspace.path),
        ctx.state(workspace),
        as_path(root.path),
        generation,
        warnings,
    )


async def _register(ctx: Context, id: str, start: Start, request: Fork) -> tuple[Workspace, list[str]]:
    parent, root = start.parent, ctx.lineage.root_of(start.parent)
    name, path = _name_and_mount_point(ctx, root, request)
    # Work that comes from an earlier directory at this path must not be merged into a later one.
    identity = (
        start.origin.root_identity if isinstance(start.origin, Workspace) else directory_identity(root.path)
    )
    workspace = Workspace(
        id=id,
        name=name,
        root=root.id,
        parent=parent.id,
        root_identity=identity,
        created=time.time(),
        path=path,
        made_mount_point=request.at is None or not os.path.exists(path),
        allow_other=request.allow_other or load_settings(root.path).allow_other,
        base=start.base,
        tree=start.tree,
    )
    await trio.to_thread.run_sync(_make_scratch_directory, ctx.home.workspace(id))
    workspace, warnings = await trio.to_thread.run_sync(furnish, ctx, start, workspace)
    events = (
        []
        if start.revision
        else [ctx.history.event(workspace, "fork", ctx.history.generation(workspace, workspace.tree))]
    )
    await ctx.lineage.save(parent, workspace, writes=[*start.writes, *events])
    return workspace, warnings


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


async def _flush_repositories(ctx: Context, id: str) -> None:
    """After the answer: they hold no work yet, and git is already changing them."""
    with suppress(OSError):
        await trio.to_thread.run_sync(ctx.git.flush, id)
