"""Moving a workspace and its descendants to the trash."""

import logging
import time
from contextlib import AsyncExitStack
from typing import TypeVar

import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Refused
from cowfs.protocol.requests import Publish, PublishBranch
from cowfs.protocol.results import Discarded, Published, PublishedBranch
from cowfs.protocol.streams import explain
from cowfs.tree.entry import Entry
from mountd.context import Context
from mountd.mount_points import called_from_inside, take_down
from mountd.records import Operation, Workspace, new_id

P = TypeVar("P", Published, PublishedBranch)

log = logging.getLogger(__name__)

_OWNER_POLL = 0.25


async def discard_tree(
    ctx: Context,
    top: Workspace,
    *,
    force: bool = False,
    lease: str | None = None,
    inside: bool = False,
    only_at: Entry | None = None,
) -> Discarded:
    """`inside`: the caller's own shell keeps it busy. With `only_at`, refused if its files have changed."""
    async with AsyncExitStack() as stack:
        # One level at a time: until a workspace is locked, it can get new children.
        ids = [top.id]
        for id in ids:
            await stack.enter_async_context(ctx.locks.hold(id))
            ids += [each.id for each in ctx.lineage.children(id)]
        workspaces = [ctx.lineage.workspace(top.id), *filter(None, map(ctx.lineage.if_live, ids[1:]))]
        for each in () if force else workspaces:
            ctx.leases.check_idle(each, besides=lease, otherwise="add --force")
        were_running = [each.id for each in workspaces if ctx.supervisor.running(each)]
        try:
            doomed = [
                await take_down(ctx, each.id, even_if_busy=force or (inside and each.id == top.id))
                for each in workspaces
            ]
            if only_at and doomed[0].tree.source_id != only_at.source_id:
                raise Refused(f"{top.name} has changed since", "publish it again")
        except Exception:
            for id in were_running:
                await ctx.supervisor.provider(ctx.lineage.workspace(id))
            raise
        operation, now = new_id(), time.time()
        parent = ctx.lineage.place(top.parent)
        generations = {each.name: ctx.history.generation(each, each.tree) for each in doomed}
        events = [
            ctx.history.event(parent, "discard", id, operation, name) for name, id in generations.items()
        ]
        kept = [each.id for each in doomed if not each.trial]
        events.append(ctx.history.operation(parent, Operation(operation, "discard", parent.id, kept)))
        trashed = (replace(each, trashed=0.0 if each.trial else now, owner=None) for each in doomed)
        await ctx.lineage.save(*trashed, writes=[] if top.trial else events)
    for each in doomed:
        ctx.git.forget(each)
        ctx.doors.close(each.id)
    return Discarded(operation, generations)


async def discard_published(
    ctx: Context, request: Publish | PublishBranch, id: str, tree: Entry, done: P
) -> P:
    """The publish stands whatever becomes of this."""
    if not request.discard or request.dry_run:
        return done
    try:
        child = ctx.lineage.workspace(id)
        inside = called_from_inside(request.address.directory, child)
        discarded = await discard_tree(ctx, child, lease=request.address.lease, inside=inside, only_at=tree)
    except CowfsError as error:
        return replace(done, warnings=[*done.warnings, f"it was not discarded: {error.cause}"])
    return replace(done, discarded=discarded.operation)


async def discard_with_its_owner(ctx: Context, id: str) -> None:
    while (workspace := ctx.lineage.if_live(id)) and workspace.owner and not ctx.stopping:
        if not workspace.owner.is_alive:
            try:
                await discard_tree(ctx, workspace, force=True)
            except Exception as error:
                if ctx.lineage.is_live(id):
                    log.error("cannot discard %s, whose owner ended: %s", workspace.name, explain(error))
            return
        await trio.sleep(_OWNER_POLL)
