"""Taking a publish, rebase or restore back by the inverse merge, so that later edits stay."""

import time
from collections.abc import Container
from functools import partial

import trio
from msgspec.structs import replace

from cowfs.commits.move import Move
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Plan
from cowfs.merge.trees import merge_trees
from cowfs.protocol.results import EventKind
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.capturing import capture_place
from mountd.context import Context
from mountd.records import Merged, Operation, Workspace, new_id


async def merged(ctx: Context, before: Entry, plan: Plan, workspace: Workspace, moves: list[Move]) -> Merged:
    """What must be remembered of `plan`, run on `before`, to take it back."""
    after = await trio.to_thread.run_sync(ctx.trees.edit, before, plan.files)
    return Merged(before, after, workspace, plan.base, moves)


async def reverse(
    ctx: Context,
    operation: Operation,
    id: str,
    kind: EventKind,
    take_theirs: Container[bytes] | None,
    moved: list[bytes],
) -> tuple[str, Plan]:
    """For the workspace `id`. Without `take_theirs`, a conflict stops it. The caller holds the locks."""
    done, child = operation.merged, ctx.lineage.even_if_trashed(id)
    assert done and isinstance(child, Workspace)
    touched = [change.path for change in ctx.differ(child).source_paths(done.before, done.after)]
    target_id = child.parent if operation.kind == "publish" else id
    target, ours = await capture_place(ctx, target_id, [*touched, *moved])
    child = ctx.lineage.workspace(id) if ctx.lineage.is_live(id) else child
    merge = partial(merge_trees, ctx.differ(child), take_theirs=take_theirs)
    plan = await trio.to_thread.run_sync(partial(merge, base=done.after, ours=ours, theirs=done.before))
    if plan.conflicts and take_theirs is None:
        raise Conflicted(
            f"cannot undo {operation.id}: {reporting.describe(plan.conflicts)}",
            f"take the later edit out first, or see `cowfs log {child.name}` and `cowfs restore`",
            reporting.conflicts(plan.conflicts),
        )
    base = done.workspace.base
    if child.base != done.base:
        inverse = partial(merge, base=done.base, ours=child.base, theirs=base, take_theirs=set(touched))
        base = ctx.trees.edit(child.base, (await trio.to_thread.run_sync(inverse)).files)
    after = replace(child, base=base)
    moves: list[Move] = []
    if operation.kind == "rebase":
        old = done.workspace
        # What it has published since is still its own, not inherited.
        inherited = old.inherited or (None if base == old.base else old.base)
        after = replace(after, inherited=inherited, unrestored=old.unrestored)
        after, moves = await _before_the_rebase(operation.id, done, after)
    undoing = new_id()
    writes = [
        ctx.history.event(target, kind, ctx.history.generation(target, ours), undoing, f"of {operation.id}"),
        ctx.history.operation(child, replace(operation, undone=time.time())),
    ]
    if target.id != child.id:
        generation = ctx.history.generation(child, child.tree)
        writes.append(ctx.history.event(child, kind, generation, undoing, f"of {operation.id}"))
    await apply(ctx, target, plan.steps, undoing, after, writes, moves)
    return undoing, plan


async def _before_the_rebase(operation: str, done: Merged, child: Workspace) -> tuple[Workspace, list[Move]]:
    old = done.workspace
    child = replace(child, rebasing=None, from_revision=old.from_revision)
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
