"""Carrying a plan out on a root or a mount, and finishing one that was interrupted."""

import os
from collections.abc import Sequence

import msgspec
import trio
from msgspec.structs import replace

from cowfs.apply import applier
from cowfs.apply.staging import create_staging, remove_staging, stage_copies, staging_name
from cowfs.commits.move import Move
from cowfs.errors import Conflicted, Fault, Refused
from cowfs.merge.plan import Step
from cowfs.paths import show
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Conflict
from cowfs.store.store import Table, Write
from mountd.context import Context
from mountd.records import Pending, Place, Root, Workspace, as_path


async def apply(
    ctx: Context,
    target: Place,
    steps: list[Step],
    operation: str,
    workspace: Workspace,
    writes: Sequence[Write],
    moves: Sequence[Move] = (),
) -> None:
    """Run `steps` on `target`, and save `workspace` and `writes`: all of it or none.

    Raises applier.Moved, with nothing changed, if the target is not what the steps expect.
    """
    places = [target, workspace] if isinstance(target, Root) else [workspace]
    if not steps and not moves:
        await ctx.lineage.save(*places, writes=writes)
        return
    name, before = staging_name(target.id), ctx.lineage.even_if_trashed(workspace.id)
    assert isinstance(before, Workspace)
    staging = target.path + b"/" + name
    try:
        await _stage(ctx, target, name, steps)
        decision = await trio.to_thread.run_sync(applier.verify, target.path, name, steps, operation)
        pending = Pending(decision, before, list(moves))
        decided = (Table.PLANS, target.id.encode(), msgspec.msgpack.encode(pending))
        await ctx.lineage.save(*places, writes=[*writes, decided])
    except BaseException:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(remove_staging, staging)
        raise
    if set_aside := await _finish(ctx, target, pending):
        raise Conflicted(
            f"the changes are in, but someone wrote to the same files just then: see {show(set_aside[0])}",
            "merge each file that was set aside into the one of the same name, then delete it",
            [Conflict(as_path(path), "concurrent edit") for path in set_aside],
            operation,
        )


async def _stage(ctx: Context, target: Place, name: bytes, steps: list[Step]) -> None:
    staging = target.path + b"/" + name
    entries = applier.entries_to_stage(steps)
    provider = ctx.supervisor.running(target) if isinstance(target, Workspace) else None
    if isinstance(target, Workspace) and provider is None:
        raise Refused(f"{target.name} is not mounted", f"run `cowfs mount {target.name}` first")
    try:
        await trio.to_thread.run_sync(create_staging, staging)
        if provider:
            await provider.call(calls.Stage(name, entries), type(None))
        else:
            await trio.to_thread.run_sync(stage_copies, ctx.contents, staging, entries)
    except OSError as error:
        raise Refused(
            f"cannot write to {show(target.path)}: {error.strerror}",
            "nothing was changed; mend that and try again",
        ) from error


async def _finish(ctx: Context, target: Place, pending: Pending) -> list[bytes]:
    decision = pending.decision
    try:
        set_aside = await trio.to_thread.run_sync(applier.roll_forward, target.path, decision)
    except OSError as error:
        raise Fault(
            f"operation {decision.operation} on {show(target.path)} is unfinished: {show(str(error))}",
            "mend that; the next cowfs command there finishes it",
        ) from error
    notes = [_note(ctx, target, pending, f"a concurrent edit is in {show(path)}") for path in set_aside]
    for move in pending.moves:
        if await trio.to_thread.run_sync(move.is_possible):
            await trio.to_thread.run_sync(move.carry_out)
        else:
            notes.append(_note(ctx, target, pending, "HEAD stayed where it was: a commit was made meanwhile"))
    await ctx.lineage.save(writes=[(Table.PLANS, target.id.encode(), None), *notes])
    await trio.to_thread.run_sync(remove_staging, target.path + b"/" + decision.staging)
    return set_aside


async def recover(ctx: Context, target: Place, *, tidy: bool = False) -> None:
    """Finish a plan that was decided. With `tidy`, also remove what an undecided one left."""
    data = ctx.store.record(Table.PLANS, target.id.encode())
    staging = target.path + b"/" + staging_name(target.id)
    if data is None:
        if tidy:
            await trio.to_thread.run_sync(remove_staging, staging)
        return
    pending = msgspec.msgpack.decode(data, type=Pending)
    if await trio.to_thread.run_sync(os.path.isdir, staging):
        await _finish(ctx, target, pending)
    elif await trio.to_thread.run_sync(os.path.isdir, target.path):
        # Someone removed the staged files. With the old base, doing it again merges what is missing.
        before = pending.workspace
        note = _note(ctx, target, pending, "its staged files were removed before it finished; run it again")
        async with ctx.locks.hold(before.id):
            live = [ctx.lineage.workspace(before.id)] if ctx.lineage.is_live(before.id) else []
            reverted = [
                replace(each, base=before.base, rebasing=before.rebasing, repositories=before.repositories)
                for each in live
            ]
            await ctx.lineage.save(*reverted, writes=[(Table.PLANS, target.id.encode(), None), note])


def _note(ctx: Context, target: Place, pending: Pending, message: str) -> Write:
    generation = ctx.history.generation(pending.workspace, pending.workspace.tree)
    return ctx.history.event(target, "recovery", generation, pending.decision.operation, message)
