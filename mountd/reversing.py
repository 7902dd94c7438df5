"""Taking an operation back by the inverse merge, so that later edits stay."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from cowfs.commits.move import Move
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Plan
from cowfs.merge.trees import merge_trees
from cowfs.protocol.results import EventKind
from cowfs.tree.diff import Differ
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.calls import answer
from mountd.capturing import capture_place
from mountd.context import Context
from mountd.git_rest import git_rests
from mountd.records import BaseMove, Merged, Operation, Workspace, as_before, new_id

T = TypeVar("T")


async def merged(ctx: Context, before: Entry, plan: Plan, workspace: Workspace, moves: list[Move]) -> Merged:
    """What must be remembered of `plan`, run on `before`, to take it back."""
    after = await trio.to_thread.run_sync(lambda: ctx.trees.edit(before, plan.files))
    # An undo needs none of the workspace's own files, so the record must not keep them on the disk.
    return Merged(before, after, BaseMove(replace(workspace, tree=workspace.base), plan.base, moves))


async def reverse(
    ctx: Context,
    operation: Operation,
    place: str,
    kind: EventKind,
    reply: Callable[[str, Plan], T],
    moved: list[bytes],
) -> T:
    """In `place`, whose lock and whose workspace's the caller holds. Only an abort gets past conflicts."""
    done = operation.merged
    assert done
    differ = ctx.differ(ctx.lineage.place(place))
    touched = await trio.to_thread.run_sync(_touched, differ, done.before, done.after)
    rest = await git_rests(ctx, ctx.lineage.place(place))
    target, ours = await capture_place(ctx, place, [*touched, *moved])
    unresolved = (
        target.unresolved if target.unresolved and target.unresolved.operation == operation.id else None
    )
    in_conflict = {clash.path for clash in unresolved.conflicts} if unresolved and kind == "abort" else None
    merge = partial(merge_trees, differ, take_theirs=in_conflict, ignored=True)
    plan = await trio.to_thread.run_sync(partial(merge, base=done.after, ours=ours, theirs=done.before))
    if plan.conflicts and in_conflict is None:
        raise Conflicted(
            f"cannot undo {operation.id}: {reporting.describe(plan.conflicts)}",
            "take the later edit out first, or see `cowfs log` and `cowfs fork --from`",
            reporting.conflicts(plan.conflicts),
        )
    target = replace(target, unresolved=None) if unresolved else target
    undoing, message = new_id(), f"of {operation.id}"
    writes = [
        ctx.history.event(target, kind, ctx.history.generation(target, ours), undoing, message),
        ctx.history.operation(target, replace(operation, undone=time.time())),
    ]
    child: Workspace | None = None
    moves: list[Move] = []
    if done.base_move:
        old = done.base_move.workspace
        own = ctx.lineage.workspace_even_if_trashed(old.id) if operation.kind == "publish" else target
        assert isinstance(own, Workspace)
        child = own
        if child.id != target.id:
            generation = ctx.history.generation(child, child.tree)
            writes.append(ctx.history.event(child, kind, generation, undoing, message))
        child = replace(child, base=await trio.to_thread.run_sync(_base_before, differ, operation, child))
        if operation.kind == "rebase":
            child = as_before(child, old)
            child, moves = await _before_the_rebase(operation.id, done.base_move, child)
    result = reply(undoing, plan)
    await apply(ctx, target, plan.steps, undoing, child, [*writes, *answer(result, place)], rest, moves)
    return result


def _touched(differ: Differ, one: Entry, other: Entry) -> set[bytes]:
    return {change.path for change in (*differ.source_paths(one, other), *differ.ignored_changes(one, other))}


def _base_before(differ: Differ, operation: Operation, child: Workspace) -> Entry:
    assert operation.merged and operation.merged.base_move
    done = operation.merged.base_move
    old, new = done.workspace.base, done.base
    if operation.kind == "publish" and child.last_rebase != done.workspace.last_rebase:
        # Its base has since become the parent's tree, where the work may lie under other names.
        old, new = operation.merged.before, operation.merged.after
    elif child.base == new:
        return old
    merge = partial(merge_trees, differ, base=new, ours=child.base, theirs=old, ignored=True)
    if (plan := merge()).conflicts:
        plan = merge(take_theirs=_touched(differ, old, new))
    return differ.trees.edit(child.base, plan.files)


async def _before_the_rebase(
    operation: str, done: BaseMove, child: Workspace
) -> tuple[Workspace, list[Move]]:
    old = done.workspace
    # One that came back from the trash under a new id has repositories of its own.
    if old.id != child.id or not done.moves:
        return child, []
    if child.last_move != operation:
        raise Refused(
            f"cannot take the rebase back: git's HEAD in {child.name} has been rebased again",
            f"use `cowfs restore {child.name} GEN` for the files, and `git reflog` for the commits",
        )
    moves = [move.backwards() for move in done.moves]
    for move in moves:
        if not await trio.to_thread.run_sync(move.is_possible):
            raise Refused(
                f"cannot take the rebase back: a commit was made in {child.name} since",
                f"run `git reset --soft {(move.old.head.commit or b'')[:12].decode()}` there first",
            )
    return replace(child, repositories=old.repositories, last_move=None), moves
