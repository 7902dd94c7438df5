"""Carrying a plan out on roots or a mount, and finishing one that was interrupted."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

from cowfs.apply import applier
from cowfs.apply.staging import (
    RESERVE,
    create_staging,
    remove_staging,
    reserve_for_names,
    stage_copies,
    staging_name,
)
from cowfs.commits.move import Move
from cowfs.crashes import reach
from cowfs.errors import Conflicted, DiskFull, Fault, Refused
from cowfs.merge.plan import Step
from cowfs.paths import is_reserved, join, show
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Conflict
from cowfs.store import reserve
from cowfs.store.store import Table, Write
from cowfs.tree.contents import Lost
from cowfs.tree.entry import InRoot
from mountd.calls import check_deadline
from mountd.containment import check_contained, contained
from mountd.context import Context
from mountd.records import Pending, Place, Root, Workspace, as_path

_DEAD_MOUNT = (errno.ENOTCONN, errno.ECONNABORTED)


async def apply(
    ctx: Context,
    target: Place,
    steps: list[Step],
    operation: str,
    workspace: Workspace | None,
    writes: Sequence[Write],
    moves: Sequence[Move] = (),
) -> None:
    """Run `steps` on `target`, and save it, `workspace` and `writes`: all of it or none.

    Raises applier.Moved, with nothing changed, if the target is not what the steps expect.
    """
    if isinstance(target, Root) and (bad := next((s.path for s in steps if is_reserved(s.path)), None)):
        raise Refused(f"cowfs never writes {show(bad)}", "take it out of the workspace's git index")
    if moves:
        await trio.to_thread.run_sync(check_contained, ctx.home, target)
    before = workspace and ctx.lineage.workspace_even_if_trashed(workspace.id)
    assert target.tree
    generation = ctx.history.generation(target, target.tree)
    shares = [share for share in _shares(ctx, target, steps) if share[2] or moves]
    decided: list[tuple[bytes, Place, Pending]] = []
    try:
        for _, place, own in shares:
            await _stage(ctx, place, own)
        if isinstance(target, Root):
            writes = [*writes, *await trio.to_thread.run_sync(_keep_displaced, ctx, steps)]
        reach("apply.staged")
        for prefix, place, own in shares:
            decision = await _verify(ctx, prefix, place, own, operation)
            decided.append((prefix, place, Pending(decision, generation, before, list(moves))))
        reach("apply.verified")
        check_deadline()
        plans = [(Table.PLANS, p.id.encode(), msgspec.msgpack.encode(pending)) for _, p, pending in decided]
        await ctx.lineage.save(target, *filter(None, [workspace]), writes=[*writes, *plans], quiet=True)
    except BaseException:
        with trio.CancelScope(shield=True):
            for _, place, _ in shares:
                with suppress(OSError):
                    await trio.to_thread.run_sync(remove_staging, _staging(place))
        raise
    reach("apply.decided")
    try:
        set_aside = [
            join(top, path) for top, place, each in decided for path in await _finish(ctx, place, each)
        ]
    finally:
        # Only now are the files there for whoever hears of it.
        ctx.lineage.announce(writes)
    if set_aside:
        raise Conflicted(
            f"the changes are in, but someone wrote to the same files just then: see {show(set_aside[0])}",
            "merge each file that was set aside into the one of the same name, then delete it",
            [Conflict(as_path(path), "concurrent edit") for path in set_aside],
            operation,
        )


def _shares(ctx: Context, target: Place, steps: list[Step]) -> list[tuple[bytes, Place, list[Step]]]:
    """Each directory to be written: where it is in the tree, and the steps as seen from its own top."""
    if isinstance(target, Workspace) or not target.several:
        return [(b"", target, steps)]
    by_prefix: dict[bytes, list[Step]] = {}
    for step in steps:
        prefix, _, path = step.path.partition(b"/")
        if path:
            by_prefix.setdefault(prefix, []).append(replace(step, path=path))
    parts = ctx.lineage.parts_of(target)
    return [(prefix, parts[prefix], own) for prefix, own in by_prefix.items()]


def _staging(place: Place) -> bytes:
    return place.path + b"/" + staging_name(place.id)


async def _stage(ctx: Context, target: Place, steps: list[Step]) -> None:
    entries = await trio.to_thread.run_sync(applier.entries_to_stage, steps)
    provider = ctx.supervisor.serving(target) if isinstance(target, Workspace) else None
    try:
        await trio.to_thread.run_sync(create_staging, _staging(target))
        if provider:
            await provider.call(calls.Stage(staging_name(target.id), entries), type(None))
        else:
            await trio.to_thread.run_sync(stage_copies, ctx.contents, _staging(target), entries)
            await trio.to_thread.run_sync(reserve_for_names, _staging(target), steps)
    except OSError as error:
        if error.errno in _DEAD_MOUNT:
            raise
        raise Refused(
            f"cannot write to {show(target.path)}: {error.strerror}",
            "nothing was changed; mend that and try again",
        ) from error


def _keep_displaced(ctx: Context, steps: list[Step]) -> list[Write]:
    """An ignored file has no other copy for `undo` or for the workspaces that still show it."""
    writes: list[Write] = []
    for content in (step.old.content for step in steps if step.old):
        if isinstance(content, InRoot) and ctx.contents.at_risk(content):
            # Then it has changed, which the applier will find.
            with suppress(Lost):
                writes.append((Table.KEPT, content.kept_key, ctx.contents.keep(content)))
    return writes


async def _swap_unseen(ctx: Context, place: Place, steps: list[Step], *, only_check: bool) -> dict[int, int]:
    provider = ctx.supervisor.running(place) if isinstance(place, Workspace) else None
    if provider is None:
        return {}
    brief = [(n, step.path, step.old.ctime if step.old else None) for n, step in enumerate(steps)]
    return await provider.call(calls.Swap(staging_name(place.id), brief, only_check), dict[int, int])


async def _verify(
    ctx: Context, prefix: bytes, place: Place, steps: list[Step], operation: str
) -> applier.Decision:
    checked = await _swap_unseen(ctx, place, steps, only_check=True)
    try:
        return await trio.to_thread.run_sync(
            applier.verify, place.path, staging_name(place.id), steps, operation, checked
        )
    except applier.Moved as moved:
        raise applier.Moved([join(prefix, path) for path in moved.paths]) from None


async def _roll_forward(
    ctx: Context, target: Place, decision: applier.Decision, resumed: bool
) -> list[bytes]:
    """The decision stands, so on a full disk it takes the space that was held back."""
    while True:
        try:
            done = {} if resumed else await _swap_unseen(ctx, target, decision.steps, only_check=False)
            return await trio.to_thread.run_sync(applier.roll_forward, target.path, decision, done)
        except (OSError, DiskFull) as error:
            held_back = (
                os.fsdecode(_staging(target) + RESERVE) if isinstance(target, Root) else ctx.store.reserve
            )
            if getattr(error, "errno", errno.ENOSPC) != errno.ENOSPC or not reserve.release(held_back):
                raise
            resumed = True


async def _finish(ctx: Context, target: Place, pending: Pending, *, resumed: bool = False) -> list[bytes]:
    decision = pending.decision
    try:
        set_aside = await _roll_forward(ctx, target, decision, resumed)
    except OSError as error:
        if error.errno in _DEAD_MOUNT:
            raise
        raise Fault(
            f"operation {decision.operation} on {show(target.path)} is unfinished: {show(str(error))}",
            "mend that; the next cowfs command there finishes it",
        ) from error
    reach("apply.swapped-all")
    notes = [_note(ctx, target, pending, f"a concurrent edit is in {show(path)}") for path in set_aside]
    for move in pending.moves:
        if await trio.to_thread.run_sync(move.is_possible):
            await trio.to_thread.run_sync(contained, ctx.home, target, move.carry_out)
        else:
            notes.append(_note(ctx, target, pending, "HEAD stayed where it was: a commit was made meanwhile"))
    reach("apply.moved-head")
    await ctx.lineage.save(writes=[(Table.PLANS, target.id.encode(), None), *notes], anyway=True)
    reach("apply.finished")
    await trio.to_thread.run_sync(remove_staging, _staging(target))
    return set_aside


async def recover(ctx: Context, target: Place, *, tidy: bool = False) -> None:
    """Finish a plan that was decided. With `tidy`, also remove what an undecided one left."""
    for place in ctx.lineage.parts_of(target).values() if isinstance(target, Root) else [target]:
        if isinstance(place, Workspace) and not ctx.supervisor.running(place):
            continue
        if data := ctx.store.record(Table.PLANS, place.id.encode()):
            await _recover(ctx, place, msgspec.msgpack.decode(data, type=Pending))
        elif tidy:
            await trio.to_thread.run_sync(remove_staging, _staging(place))


async def _recover(ctx: Context, target: Place, pending: Pending) -> None:
    if await trio.to_thread.run_sync(_exists, _staging(target)):
        await _finish(ctx, target, pending, resumed=True)
    elif await trio.to_thread.run_sync(os.path.isdir, target.path):
        # Someone removed the staged files. With the old base, doing it again merges what is missing.
        before = pending.workspace
        note = _note(ctx, target, pending, "its staged files were removed before it finished; run it again")
        async with ctx.locks.hold(before.id if before else target.id):
            reverted = []
            if before and ctx.lineage.is_live(before.id):
                now = replace(ctx.lineage.workspace(before.id), unresolved=before.unresolved)
                reverted.append(replace(now, base=before.base, repositories=before.repositories))
            await ctx.lineage.save(*reverted, writes=[(Table.PLANS, target.id.encode(), None), note])


def _exists(path: bytes) -> bool:
    """A mount whose provider has died gives an error, and no answer."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _note(ctx: Context, target: Place, pending: Pending, message: str) -> Write:
    return ctx.history.event(target, "recovery", pending.generation, pending.decision.operation, message)
