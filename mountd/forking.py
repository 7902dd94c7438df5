"""Making a workspace, and mounting it."""

import os
import shutil
import time
from contextlib import suppress
from itertools import count

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.git.activity import GitAtWork
from cowfs.protocol.requests import Fork
from cowfs.protocol.results import Forked, State
from cowfs.settings import load_settings
from cowfs.store.store import Write
from cowfs.system import mounting
from cowfs.system.crashes import reach
from cowfs.system.linux import directory_identity, make_durable
from mountd.calls import answer, check_deadline, no_answer
from mountd.capturing import saving_if_it_fails, tree_if_readable
from mountd.context import Context
from mountd.lineage import bare_name, check_name
from mountd.locks import NAMES
from mountd.mount_points import check_mount_point, default_mount_point
from mountd.owners import Owner, owner_of
from mountd.records import HostAgent, Place, Root, Trial, Workspace, as_path, new_id
from mountd.starting import Start, check_out, find_start, furnish

MAX_DEPTH = 100
MAX_WORKSPACES = 4096


async def fork_place(
    ctx: Context,
    parent: Place,
    request: Fork,
    warnings: list[str],
    *,
    owner: Owner | None = None,
    trial: Trial | None = None,
    agent: HostAgent | None = None,
) -> Workspace:
    mounting.check_fuse()
    root = ctx.lineage.root_of(parent)
    if len(ctx.lineage.line(parent)) > MAX_DEPTH:
        raise Refused(f"workspaces nest at most {MAX_DEPTH} deep", "fork from one further up")
    if request.follow and request.source is not None:
        raise Refused("a follower would leave that starting point at once", "give --from or --follow")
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
            reach("fork.scanned")
            async with ctx.locks.hold(NAMES):
                workspace = replace(_draft(ctx, id, start, request), owner=owner, trial=trial, agent=agent)
                if start.revision or request.keep_all:
                    # If this mountd dies, the next one discards it.
                    workspace = replace(workspace, ready=False, owner=owner_of(os.getpid()))
                workspace = await _register(ctx, workspace, start, warnings)
        reach("fork.saved")
        try:
            await ctx.supervisor.provider(workspace)
            reach("fork.mounted")
            if request.keep_all:
                await ctx.roots.keep_all(root)
            if start.revision:
                workspace = await check_out(ctx, id, start.revision)
            if not workspace.ready:
                workspace = replace(workspace, ready=True, owner=owner)
                await ctx.lineage.save(workspace, writes=_records(ctx, workspace, warnings))
        except Exception:
            # A fork that fails leaves its name free.
            await ctx.supervisor.stop(workspace, even_if_busy=True)
            await ctx.lineage.save(replace(workspace, trashed=0.0), writes=no_answer(), anyway=True)
            raise
    ctx.nursery.start_soon(_flush_repositories, ctx, id)
    if isinstance(parent, Root):
        ctx.roots.keep_in_background(parent)
    return workspace


def _draft(ctx: Context, id: str, start: Start, request: Fork) -> Workspace:
    root = ctx.lineage.root_of(start.parent)
    name, path = _name_and_mount_point(ctx, root, request)
    # Work that comes from an earlier directory at this path must not be merged into a later one.
    if isinstance(start.origin, Workspace):
        identities = start.origin.root_identities
    else:
        identities = {prefix: directory_identity(path) for prefix, path in root.layout.items()}
    return Workspace(
        id=id,
        name=name,
        root=root.id,
        parent=start.parent.id,
        root_identities=identities,
        created=time.time(),
        path=path,
        made_mount_point=request.at is None or not os.path.exists(path),
        allow_other=request.allow_other or load_settings().allow_other,
        base=start.base,
        tree=start.tree,
        follow=request.follow,
    )


async def _register(ctx: Context, workspace: Workspace, start: Start, warnings: list[str]) -> Workspace:
    await trio.to_thread.run_sync(_make_scratch_directory, ctx.home.workspace(workspace.id))
    try:
        async with saving_if_it_fails(ctx, start.parent, start.writes):
            workspace, more = await trio.to_thread.run_sync(furnish, ctx, start, workspace)
    except GitAtWork:
        await trio.to_thread.run_sync(shutil.rmtree, ctx.home.workspace(workspace.id))
        raise
    warnings += more
    reach("fork.furnished")
    check_deadline()
    writes = _records(ctx, workspace, warnings) if workspace.ready else []
    await ctx.lineage.save(start.parent, workspace, writes=[*start.writes, *writes])
    return workspace


def forked(ctx: Context, workspace: Workspace, warnings: list[str]) -> Forked:
    root, generation = ctx.lineage.root_of(workspace), ctx.history.generation(workspace, workspace.tree)
    state: State = "conflicted" if workspace.unresolved else "mounted"
    mount, roots = as_path(workspace.path), [as_path(path) for path in root.layout.values()]
    return Forked(workspace.id, workspace.name, mount, state, as_path(root.path), roots, generation, warnings)


def _records(ctx: Context, workspace: Workspace, warnings: list[str]) -> list[Write]:
    result = forked(ctx, workspace, warnings)
    event = ctx.history.event(workspace, "fork", result.generation)
    return [event, *([] if workspace.trial else answer(result, workspace.id))]


def _name_and_mount_point(ctx: Context, root: Root, request: Fork) -> tuple[str, bytes]:
    workspaces, roots = ctx.lineage.workspaces(), {each.id for each in ctx.lineage.sharing(root)}
    if len(workspaces) >= MAX_WORKSPACES:
        raise Refused(f"there are {MAX_WORKSPACES:,} workspaces, which is the limit", "discard some")
    taken = {each.name for each in workspaces if each.root in roots}
    if request.name is None:
        taken.update(ctx.lineage.damaged.values())
        name = next(name for number in count(1) if (name := f"agent-{number}") not in taken)
    else:
        name = bare_name(request.name)
        check_name(name)
    ctx.lineage.check_undamaged(name)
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
