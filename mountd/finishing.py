"""Finishing a plan that was decided, at once or after a crash, and seeing that all of it is there."""

import errno
import os
import time
from collections.abc import Container, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import replace

from cowfs.apply import applier
from cowfs.apply.staging import RESERVE, staging_names
from cowfs.commits.move import Move
from cowfs.errors import DiskFull, Fault, Refused
from cowfs.git import activity
from cowfs.git.repository import Repository
from cowfs.merge.plan import Step
from cowfs.paths import show, within
from cowfs.store import reserve
from cowfs.store.store import Table, Write
from cowfs.system.crashes import reach
from cowfs.tree.contents import Lost
from mountd.containment import contained
from mountd.context import Context
from mountd.git_rest import shutting_out_to_finish, wait_for_commands
from mountd.records import Pending, Place, Root, Workspace, as_before
from mountd.staging import DEAD_MOUNT, stage, swap_unseen, unstage

# How often files are staged again for someone who keeps removing them.
_ROUNDS = 4


class Outcome(NamedTuple):
    # Where it put what someone else wrote meanwhile.
    set_aside: list[bytes]
    # Paths whose change may not be there. With any, the merge is not recorded as made.
    doubtful: list[bytes]


def plan_record(target: Place, pending: Pending | None) -> Write:
    return Table.PLANS, target.id.encode(), msgspec.msgpack.encode(pending) if pending else None


def written_repositories(
    ctx: Context, target: Place, steps: list[Step], moves: Sequence[Move]
) -> list[Repository]:
    moved = {move.git_dir for move in moves}
    return [
        repository
        for prefix, repository in ctx.repositories(target).items()
        if repository.git_dir in moved or any(within(step.path, prefix) for step in steps)
    ]


async def finish(ctx: Context, target: Place, pending: Pending, *, resumed: bool = False) -> Outcome:
    """The caller has shut git out."""
    try:
        outcome = await _land(ctx, target, pending, resumed)
    except (OSError, Refused) as error:
        if isinstance(error, OSError) and error.errno in DEAD_MOUNT:
            raise
        operation = pending.decision.operation
        raise Fault(
            f"operation {operation} on {show(target.path)} is unfinished: {show(str(error))}",
            "mend that; the next cowfs command there finishes it",
        ) from error
    reach("apply.swapped-all")
    notes = [
        _note(ctx, target, pending, f"a concurrent edit is in {show(path)}") for path in outcome.set_aside
    ]
    for move in () if outcome.doubtful else pending.moves:
        if await trio.to_thread.run_sync(move.is_possible):
            await trio.to_thread.run_sync(contained, ctx.home, target, move.carry_out)
        else:
            notes.append(_note(ctx, target, pending, "HEAD stayed where it was: a commit was made meanwhile"))
    reach("apply.moved-head")
    await ctx.lineage.save(writes=[plan_record(target, None), *notes], anyway=True)
    reach("apply.finished")
    await unstage(target)
    return outcome


async def _land(ctx: Context, target: Place, pending: Pending, resumed: bool) -> Outcome:
    outcome, steps = Outcome([], []), pending.decision.steps
    work_trees = {*target.layout.values(), *(each.work_tree for each in ctx.repositories(target).values())}
    done: Container[int] = {} if resumed else await _swap_unseen(ctx, target, pending.decision)
    unseen = done

    def roll_forward_and_look() -> applier.Shortfall:
        outcome.set_aside.extend(_roll_forward(ctx, target, pending.decision, done))
        # It may yet delete what it listed while the files were being swapped.
        wait_for_commands(work_trees)
        return applier.shortfall(target.path, pending.decision, unseen)

    for rounds_left in reversed(range(_ROUNDS)):
        missing, doubtful = await trio.to_thread.run_sync(roll_forward_and_look)
        # A file that had to be set aside would only be set aside again.
        may_stage = missing and rounds_left and not outcome.set_aside
        if may_stage and (again := await _stage_again(ctx, target, pending.decision, missing)):
            pending = replace(pending, decision=again)
            done = {n for n, step in enumerate(steps) if not step.is_about_a_directory} - set(missing)
        else:
            doubtful, missing = doubtful + [steps[number].path for number in missing], []
        if doubtful and not outcome.doubtful:
            outcome.doubtful.extend(doubtful)
            await _take_back(ctx, target, pending)
        if not missing:
            break
        await ctx.lineage.save(writes=[plan_record(target, pending)], anyway=True)
    return outcome


async def _swap_unseen(ctx: Context, target: Place, decision: applier.Decision) -> dict[int, int]:
    # On a full disk the applier takes over, with the space that was held back.
    with suppress(DiskFull):
        return await swap_unseen(ctx, target, decision.staging, decision.steps, only_check=False)
    return {}


def _roll_forward(
    ctx: Context, target: Place, decision: applier.Decision, done: Container[int]
) -> list[bytes]:
    """The decision stands, so on a full disk it takes the space that was held back."""
    in_the_root = os.fsdecode(target.path + b"/" + decision.staging + RESERVE)
    while True:
        try:
            return applier.roll_forward(target.path, decision, done)
        except OSError as error:
            held_back = in_the_root if isinstance(target, Root) else ctx.store.reserve
            if error.errno != errno.ENOSPC or not reserve.release(held_back):
                raise


async def _stage_again(
    ctx: Context, target: Place, decision: applier.Decision, missing: list[int]
) -> applier.Decision | None:
    """In the other directory, so that the recorded decision stays true until the new one replaces it."""
    (name,) = set(staging_names(target.id)) - {decision.staging}
    wanted = {
        b"%d" % n for n in (*missing, *(n for n, s in enumerate(decision.steps) if s.is_about_a_directory))
    }
    entries = await trio.to_thread.run_sync(applier.entries_to_stage, decision.steps)
    entries = {number: entry for number, entry in entries.items() if number in wanted}
    try:
        await stage(ctx, target, name, decision.steps, entries)
    except (applier.Moved, Lost):
        return None
    inodes = await trio.to_thread.run_sync(applier.staged_inodes, target.path + b"/" + name, entries)
    staged = [inodes.get(number, inode) for number, inode in enumerate(decision.staged_inodes)]
    return replace(decision, staging=name, staged_inodes=staged)


async def _take_back(ctx: Context, target: Place, pending: Pending) -> None:
    """Record the merge as not made. With the old base, doing it again merges whatever is missing."""
    before, id = pending.workspace, pending.decision.operation
    writes = [
        _note(ctx, target, pending, "someone removed some of its files before it finished; run it again")
    ]
    writes += [(Table.ANSWERS, pending.call.encode(), None)] if pending.call else []
    places: dict[str, Place] = {}
    async with ctx.locks.hold(before.id if before else target.id):
        whole = (
            ctx.lineage.sharing(target) if isinstance(target, Root) else [ctx.lineage.workspace(target.id)]
        )
        for place in whole:
            if place.unresolved and place.unresolved.operation == id:
                places[place.id] = replace(place, unresolved=None)
            if operation := ctx.history.find_operation(place, id):
                writes.append(ctx.history.operation(place, replace(operation, undone=time.time())))
        if before and (now := ctx.lineage.if_live(before.id)):
            now = replace(now, base=before.base, repositories=before.repositories, last_move=before.last_move)
            places[now.id] = replace(as_before(now, before), unresolved=before.unresolved)
        await ctx.lineage.save(*places.values(), writes=writes, anyway=True)


async def recover(ctx: Context, target: Place, *, tidy: bool = False) -> None:
    """Finish a plan that was decided. With `tidy`, also remove what an undecided one left."""
    for place in ctx.lineage.parts_of(target).values() if isinstance(target, Root) else [target]:
        if isinstance(place, Workspace) and not ctx.supervisor.running(place):
            continue
        if data := ctx.store.record(Table.PLANS, place.id.encode()):
            await _recover(ctx, place, msgspec.msgpack.decode(data, type=Pending))
        elif tidy:
            await trio.to_thread.run_sync(_remove_locks, ctx, place)
            await unstage(place)


async def _recover(ctx: Context, target: Place, pending: Pending) -> None:
    def is_another_directory() -> bool:
        was_staged_here = os.path.lexists(target.path + b"/" + pending.decision.staging)
        return not was_staged_here and bool(pending.workspace and ctx.roots.replaced(pending.workspace))

    if isinstance(target, Root) and not await trio.to_thread.run_sync(os.path.isdir, target.path):
        return
    if isinstance(target, Root) and await trio.to_thread.run_sync(is_another_directory):
        await _take_back(ctx, target, pending)
        await ctx.lineage.save(writes=[plan_record(target, None)], anyway=True)
        return
    with ExitStack() as locks:
        repositories = await trio.to_thread.run_sync(_repositories, ctx, target)
        await trio.to_thread.run_sync(locks.enter_context, shutting_out_to_finish(repositories))
        await finish(ctx, target, pending, resumed=True)


def _repositories(ctx: Context, place: Place) -> list[Repository]:
    """Also for a root that this mountd has not scanned yet."""
    if known := list(ctx.repositories(place).values()):
        return known
    with suppress(Refused):
        return list(filter(None, [Repository.at(place.path)] if isinstance(place, Root) else []))
    return []


def _remove_locks(ctx: Context, place: Place) -> None:
    for repository in _repositories(ctx, place):
        activity.remove_own_lock(repository)


def _note(ctx: Context, target: Place, pending: Pending, message: str) -> Write:
    return ctx.history.event(target, "recovery", pending.generation, pending.decision.operation, message)
