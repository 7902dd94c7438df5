"""Moving a workspace and its descendants to the trash."""

import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Refused
from cowfs.protocol.requests import Publish, PublishBranch
from cowfs.protocol.results import Discarded, Published, PublishedBranch
from cowfs.protocol.steps import Branching, Publishing
from cowfs.protocol.streams import explain
from cowfs.store.store import Write
from cowfs.system.crashes import reach
from cowfs.system.linux import mounts
from cowfs.tree.entry import Entry
from mountd.calls import answer, check_deadline
from mountd.capturing import was_written
from mountd.context import Context
from mountd.hosts.entering import script_of
from mountd.mount_points import called_from_inside, capture_if_possible, take_down
from mountd.records import Operation, Workspace, new_id
from mountd.runs import Recorded, end_orphans, end_run
from mountd.unpublished import Unpublished, unpublished

P = TypeVar("P", Published, PublishedBranch)

log = logging.getLogger(__name__)

_OWNER_POLL = 0.25


class Spared(Refused):
    """A workspace has work that this kind of discard must not take."""


def has_work_only_in_git(workspace: Workspace, work: Unpublished) -> bool:
    return bool(work.only_in_git)


async def discard_tree(
    ctx: Context,
    top: Workspace,
    *,
    force: bool = False,
    lease: str | None = None,
    inside: bool = False,
    caller: int | None = None,
    only_at: Entry | None = None,
    sparing: Callable[[Workspace, Unpublished], bool] | None = None,
    automatic: bool = False,
    reply: Callable[[Discarded], object] | None = None,
) -> Discarded:
    """Move a workspace and its descendants to the trash, and name their unpublished work.

    `inside`: the caller's own shell keeps it busy. It is refused if its files are no longer those of
    `only_at`, or if `sparing` holds for one of them. Nobody asked for an `automatic` discard.
    """
    async with AsyncExitStack() as stack:
        # One level at a time: until a workspace is locked, it can get new children.
        ids = [top.id]
        for id in ids:
            await stack.enter_async_context(ctx.locks.hold(id))
            ids += [each.id for each in ctx.lineage.children(id)]
        workspaces = [ctx.lineage.workspace(top.id), *filter(None, map(ctx.lineage.if_live, ids[1:]))]
        check_deadline()
        for each in () if force else workspaces:
            ctx.leases.check_idle(each, besides=lease, otherwise="add --force")
        for recorded in ctx.runs.of({each.id for each in workspaces}):
            if recorded.run.id != lease:
                await cancel_run(ctx, recorded)
        named = await _name_the_work(ctx, workspaces, sparing)
        paths = {each.path for each in workspaces}
        devices = {mount.device for mount in mounts() if mount.path in paths}
        were_running = [each.id for each in workspaces if ctx.supervisor.running(each)]
        try:
            doomed = [
                await take_down(
                    ctx, each.id, even_if_busy=force or (inside and each.id == top.id), captured=True
                )
                for each in workspaces
            ]
            if only_at and (doomed[0].tree.source_id != only_at.source_id or was_written(ctx, doomed[0])):
                raise Refused(f"{top.name} has changed since", "publish it again")
        except Exception:
            for id in were_running:
                await ctx.supervisor.provider(ctx.lineage.workspace(id))
            raise
        roots = set(ctx.lineage.root_of(top).layout.values())
        await trio.to_thread.run_sync(end_orphans, devices, roots, caller)
        reach("discard.unmounted")
        done, writes = _records(ctx, doomed, named, automatic)
        now = time.time()
        trashed = (replace(each, trashed=0.0 if each.is_scaffolding else now, owner=None) for each in doomed)
        writes = [] if top.is_scaffolding else writes
        await ctx.lineage.save(
            *trashed, writes=[*writes, *answer(reply(done), top.parent)] if reply else writes, anyway=True
        )
        reach("discard.saved")
    ctx.leases.prune(ctx.lineage.is_live)
    for each in doomed:
        ctx.git.forget(each)
        ctx.doors.close(each.id)
        Path(script_of(ctx.home, each.path)).unlink(missing_ok=True)
    return done


async def _name_the_work(
    ctx: Context, workspaces: list[Workspace], sparing: Callable[[Workspace, Unpublished], bool] | None
) -> list[str]:
    lines = []
    for each in workspaces:
        each = await capture_if_possible(ctx, each.id)
        if not each.is_scaffolding and (work := await trio.to_thread.run_sync(unpublished, ctx, each)):
            lines.append(f"{each.name} has {work}")
            if sparing and sparing(each, work):
                raise Spared(lines[-1], f"hand that over first, or run `cowfs discard {workspaces[0].name}`")
    return lines


def _records(
    ctx: Context, doomed: list[Workspace], lost: list[str], automatic: bool
) -> tuple[Discarded, list[Write]]:
    parent = ctx.lineage.if_there(doomed[0].parent) or ctx.lineage.root_of(doomed[0])
    done, writes = Discarded(new_id(), {}, [], lost), []
    for each in doomed:
        done.generations[each.name], write = ctx.history.stored_generation(each)
        writes += [
            write,
            ctx.history.event(parent, "discard", done.generations[each.name], done.operation, each.name),
        ]
        if was_written(ctx, each):
            done.warnings.append(
                f"{each.name} could not be captured, so only `cowfs undo` has its latest files"
            )
    kept = [each.id for each in doomed if not each.is_scaffolding]
    return done, [
        *writes,
        ctx.history.operation(
            parent, Operation(done.operation, "discard", parent.id, kept, automatic=automatic)
        ),
    ]


async def cancel_run(ctx: Context, recorded: Recorded) -> None:
    if recorded.run.state == "running":
        await ctx.lineage.save(writes=[ctx.runs.write(replace(recorded, cancelled=True))], anyway=True)
    if recorded.run.state in ("running", "lost"):
        await trio.to_thread.run_sync(end_run, recorded)


async def discard_published(
    ctx: Context, request: Publish | PublishBranch, id: str, tree: Entry, done: P
) -> P:
    """The publish stands whatever becomes of this."""
    if not request.discard or request.dry_run:
        return done

    def with_the_discard(discarded: Discarded) -> P:
        lines: list[str] = [f"not published, and now in the trash: {line}" for line in discarded.unpublished]
        return replace(done, discarded=discarded.operation, warnings=[*done.warnings, *lines])

    def reply(discarded: Discarded) -> object:
        result = with_the_discard(discarded)
        return Publishing(result) if isinstance(result, Published) else Branching(result)

    try:
        child = ctx.lineage.workspace(id)
        inside = called_from_inside(request.address.directory, child)
        discarded = await discard_tree(
            ctx,
            child,
            lease=request.address.lease,
            inside=inside,
            caller=request.address.pid,
            only_at=tree,
            # The publish has shown only this workspace's files and its HEAD.
            sparing=lambda each, work: each.id != id or has_work_only_in_git(each, work),
            reply=reply,
        )
    except CowfsError as error:
        return replace(done, warnings=[*done.warnings, f"it was not discarded: {error.cause}"])
    return with_the_discard(discarded)


async def discard_ownerless(ctx: Context, workspace: Workspace) -> None:
    """One with work that only git can see stays, as if it had never had an owner."""
    try:
        await discard_tree(ctx, workspace, force=True, sparing=has_work_only_in_git)
    except Spared as error:
        log.info("%s stays after its owner: %s", workspace.name, error.cause)
        async with ctx.locks.hold(workspace.id):
            await ctx.lineage.save(replace(ctx.lineage.workspace(workspace.id), owner=None), anyway=True)


async def discard_with_its_owner(ctx: Context, id: str) -> None:
    while (workspace := ctx.lineage.if_live(id)) and workspace.owner and not ctx.stopping:
        if not workspace.owner.is_alive:
            try:
                await discard_ownerless(ctx, workspace)
            except Exception as error:
                if ctx.lineage.is_live(id):
                    log.error("cannot discard %s, whose owner ended: %s", workspace.name, explain(error))
            return
        await trio.sleep(_OWNER_POLL)
