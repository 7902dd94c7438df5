"""Merging a parent's changes into a workspace. The caller holds the locks of both."""

from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from cowfs.commits import indexes
from cowfs.errors import Conflicted, DiskFull
from cowfs.merge.trees import merge_trees
from cowfs.protocol.results import Rebased
from cowfs.store.store import Table
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.calls import answer
from mountd.capturing import capture_workspace
from mountd.containment import contained
from mountd.context import Context
from mountd.git_rest import GitRest
from mountd.inheriting import inherited_after_rebase
from mountd.merging import as_seen_from, check_obstacles, check_whole, until_still
from mountd.rebasing_git import plan_repositories
from mountd.records import Operation, Place, Unresolved, Workspace, new_id
from mountd.reversing import merged

_MANY = 1000


async def rebase_onto(
    ctx: Context, id: str, parent: Place, rest: GitRest, *, ignored: bool = False, automatic: bool = False
) -> Rebased:
    """`parent` has just been captured. An `automatic` rebase changes nothing unless all of it is clean."""
    assert parent.tree
    theirs = await as_seen_from(ctx, parent.tree, parent.layout, ctx.lineage.workspace(id), ignored=ignored)
    try:
        return await until_still(lambda _: _attempt(ctx, id, parent, theirs, rest, ignored, automatic))
    finally:
        # A plan that is unfinished still needs its indexes.
        if not ctx.store.has(Table.PLANS, id.encode()):
            await trio.to_thread.run_sync(_tidy, ctx, ctx.lineage.workspace(id))


async def _attempt(
    ctx: Context, id: str, parent: Place, theirs: Entry, rest: GitRest, ignored: bool, automatic: bool
) -> Rebased:
    child = await capture_workspace(ctx, id)
    check_whole(ctx, child, "rebase")
    labels = (child.name, "parent")
    merge = partial(merge_trees, ctx.merge_differ(child, into_it=True), labels=labels, ignored=ignored)
    plan = await trio.to_thread.run_sync(partial(merge, base=child.base, ours=child.tree, theirs=theirs))
    plan = replace(plan, base=await trio.to_thread.run_sync(ctx.trees.edit, plan.base, plan.alike))
    check_obstacles(plan, child, f"rebase {child.name}")
    if automatic and plan.conflicts:
        raise Conflicted(f"it would conflict: {reporting.describe(plan.conflicts)}", "rebase it by hand")
    git = await trio.to_thread.run_sync(plan_repositories, ctx, child, parent, theirs, plan)
    if automatic and git.warnings:
        raise Conflicted(f"after a rebase, {git.warnings[0]}", "rebase it by hand")
    after = replace(
        child,
        base=plan.base,
        repositories=git.repositories,
        from_revision=False,
        inherited=await trio.to_thread.run_sync(inherited_after_rebase, ctx, child, theirs),
        unrestored=None,
    )
    generation, warnings = ctx.history.generation(child, child.tree), reporting.carried(plan) + git.warnings
    if not git.plan.steps and not git.moves and not plan.conflicts and after == child:
        return Rebased(child.name, None, generation, [], warnings)
    done = await merged(ctx, child.tree, plan, child, git.moves)
    operation = Operation(new_id(), "rebase", id, [id], done, automatic)
    after = replace(
        after,
        last_rebase=operation.id,
        last_move=operation.id if git.moves else child.last_move,
        unresolved=Unresolved("rebase", operation.id, plan.conflicts, labels, warnings, unmerged=git.unmerged)
        if plan.conflicts
        else None,
    )
    result: Rebased | Conflicted
    if plan.conflicts:
        result = Conflicted(
            f"the rebase of {child.name} left conflicts: {reporting.describe(plan.conflicts)}",
            f"put the files right in its mount, then run `cowfs rebase {child.name} --continue` (or --abort)",
            reporting.conflicts(plan.conflicts),
            operation.id,
        )
    else:
        result = Rebased(child.name, operation.id, generation, reporting.changes(plan.steps), warnings)
    writes = [
        ctx.history.event(child, "rebase", generation, operation.id, "following its parent" * automatic),
        ctx.history.operation(child, operation),
        *answer(result, id),
    ]
    await apply(ctx, child, git.plan.steps, operation.id, after, writes, rest, git.moves)
    if len(plan.steps) > _MANY:
        # Or the next command would pay for it.
        with suppress(DiskFull):
            await capture_workspace(ctx, id)
    if isinstance(result, Conflicted):
        raise result
    return result


def _tidy(ctx: Context, workspace: Workspace) -> None:
    last = ctx.history.find_operation(workspace, workspace.last_move) if workspace.last_move else None
    moves = last.merged.base_move.moves if last and last.merged and last.merged.base_move else []
    needed = {
        name for move in moves for side in (move.old, move.new) for name in (side.index, side.base_index)
    }
    for record in workspace.repositories:
        with suppress(PermissionError):
            contained(ctx.home, workspace, partial(indexes.tidy, record.git_dir, needed))
