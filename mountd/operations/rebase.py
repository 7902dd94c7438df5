from functools import partial

import trio
from msgspec.structs import replace

from cowfs.commits import indexes
from cowfs.errors import Conflicted, Refused
from cowfs.merge.text import MAX_TEXT, first_conflict
from cowfs.merge.trees import merge_trees
from cowfs.paths import show
from cowfs.protocol.requests import Rebase
from cowfs.protocol.results import Rebased
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.capturing import capture_place, capture_workspace
from mountd.context import Context
from mountd.git_checks import parent_repository
from mountd.inheriting import inherited_after_rebase
from mountd.merging import as_seen_from, check_mergeable, check_obstacles, until_still
from mountd.rebasing_git import plan_repositories
from mountd.records import Operation, Place, Rebasing, Workspace, new_id
from mountd.reversing import merged, reverse


async def rebase(ctx: Context, request: Rebase) -> Rebased:
    child = await ctx.lineage.find_workspace(request.address)
    async with ctx.locks.hold(child.parent, child.id):
        if request.step == "continue":
            return await _continue(ctx, child.id)
        if request.step == "abort":
            return await until_still(partial(_abort, ctx, child.id))
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "rebase")
        parent, theirs = await capture_place(ctx, child.parent)
        theirs = await as_seen_from(ctx, theirs, parent, child)
        return await until_still(lambda _: _start(ctx, child.id, parent, theirs))


async def _start(ctx: Context, id: str, parent: Place, theirs: Entry) -> Rebased:
    child = await capture_workspace(ctx, id)
    labels = (child.name, "parent")
    plan = await trio.to_thread.run_sync(
        partial(
            merge_trees,
            ctx.merge_differ(child),
            base=child.base,
            ours=child.tree,
            theirs=theirs,
            labels=labels,
        )
    )
    check_obstacles(plan, child, f"rebase {child.name}")
    git = await trio.to_thread.run_sync(plan_repositories, ctx, child, parent, theirs, plan)
    inherited = await trio.to_thread.run_sync(
        lambda: inherited_after_rebase(ctx, child, theirs, parent_repository(ctx, child))
    )
    after = replace(
        child,
        base=plan.base,
        repositories=git.repositories,
        from_revision=False,
        inherited=inherited,
        unrestored=None,
    )
    generation = ctx.history.generation(child, child.tree)
    if not git.plan.steps and not git.moves and not plan.conflicts and after == child:
        await trio.to_thread.run_sync(_tidy, ctx, child)
        return Rebased(child.name, None, generation, [], git.warnings)
    operation = Operation(new_id(), "rebase", [id], await merged(ctx, child.tree, plan, child, git.moves))
    after = replace(
        after,
        last_move=operation.id if git.moves else child.last_move,
        rebasing=Rebasing(plan.conflicts, operation.id, git.warnings) if plan.conflicts else None,
    )
    writes = [
        ctx.history.event(child, "rebase", generation, operation.id),
        ctx.history.operation(child, operation),
    ]
    await apply(ctx, child, git.plan.steps, operation.id, after, writes, git.moves)
    await trio.to_thread.run_sync(_tidy, ctx, after)
    if not plan.conflicts:
        return Rebased(child.name, operation.id, generation, reporting.changes(plan.steps), git.warnings)
    raise Conflicted(
        f"the rebase of {child.name} left conflicts: {reporting.describe(plan.conflicts)}",
        f"put the files right in its mount, then run `cowfs rebase {child.name} --continue` (or --abort)",
        reporting.conflicts(plan.conflicts),
        operation.id,
    )


async def _continue(ctx: Context, id: str) -> Rebased:
    child = await capture_workspace(ctx, id)
    conflicts = _rebasing(child).conflicts

    def has_markers(path: bytes) -> bool:
        entry = ctx.trees.find(child.tree, path)
        return bool(
            entry and entry.is_file and entry.size <= MAX_TEXT and first_conflict(ctx.contents.whole(entry))
        )

    left = await trio.to_thread.run_sync(lambda: [c for c in conflicts if c.lines and has_markers(c.path)])
    if left:
        raise Conflicted(
            f"{child.name} still has conflict markers: {reporting.describe(left)}",
            "keep the lines that you want, delete the markers, and run it again",
            reporting.conflicts(left),
        )
    await ctx.lineage.save(replace(child, rebasing=None))
    return Rebased(child.name, None, ctx.history.generation(child, child.tree), [], _rebasing(child).warnings)


async def _abort(ctx: Context, id: str, moved: list[bytes]) -> Rebased:
    child = await capture_workspace(ctx, id)
    rebasing, generation = _rebasing(child), ctx.history.generation(child, child.tree)
    operation = ctx.history.find_operation(child, rebasing.operation)
    assert operation
    undoing, plan = await reverse(
        ctx, operation, id, "abort", {clash.path for clash in rebasing.conflicts}, moved
    )
    kept = [
        f"{show(clash.path)} stays as it is: you edited what the rebase brought" for clash in plan.conflicts
    ]
    return Rebased(child.name, undoing, generation, reporting.changes(plan.steps), kept)


def _rebasing(child: Workspace) -> Rebasing:
    if child.rebasing is None:
        raise Refused(
            f"{child.name} is not in the middle of a rebase", f"`cowfs rebase {child.name}` starts one"
        )
    return child.rebasing


def _tidy(ctx: Context, workspace: Workspace) -> None:
    last = ctx.history.find_operation(workspace, workspace.last_move) if workspace.last_move else None
    moves = last.merged.moves if last and last.merged else []
    needed = {
        name for move in moves for side in (move.old, move.new) for name in (side.index, side.base_index)
    }
    for record in workspace.repositories:
        indexes.tidy(record.git_dir, needed)
