from functools import partial

import trio
from msgspec.structs import replace

from cowfs.commits import indexes
from cowfs.commits.move import Move
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Plan
from cowfs.merge.text import MAX_TEXT, first_conflict
from cowfs.merge.trees import merge_trees
from cowfs.paths import show
from cowfs.protocol.requests import Rebase
from cowfs.protocol.results import EventKind, Rebased
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.capturing import capture_place, capture_workspace
from mountd.context import Context
from mountd.git_checks import parent_repository
from mountd.inheriting import inherited_after_rebase
from mountd.merging import as_seen_from, check_mergeable, check_obstacles, until_still
from mountd.rebasing_git import plan_repositories
from mountd.records import Place, Rebasing, Workspace, new_id


async def rebase(ctx: Context, request: Rebase) -> Rebased:
    child = await ctx.lineage.find_workspace(request.address)
    async with ctx.locks.hold(child.parent, child.id):
        if request.step == "continue":
            return await _continue(ctx, child.id)
        if request.step == "abort":
            return await until_still(lambda _: _abort(ctx, child.id))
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
        child, base=plan.base, repositories=git.repositories, from_revision=False, inherited=inherited
    )
    if plan.conflicts:
        files = {step.path: step.new for step in plan.steps if not step.is_about_a_directory}
        result = await trio.to_thread.run_sync(ctx.trees.edit, child.tree, files)
        rebasing = Rebasing(
            plan.conflicts,
            child.tree,
            child.base,
            result,
            child.repositories,
            git.moves,
            child.from_revision,
            child.inherited,
            git.warnings,
        )
        after = replace(after, rebasing=rebasing)
    done = await _carry_out(ctx, child, git.plan, "rebase", after, git.moves)
    if not plan.conflicts:
        await trio.to_thread.run_sync(_tidy, after)
        return replace(done, warnings=git.warnings)
    raise Conflicted(
        f"the rebase of {child.name} left conflicts: {reporting.describe(plan.conflicts)}",
        f"put the files right in its mount, then run `cowfs rebase {child.name} --continue` (or --abort)",
        reporting.conflicts(plan.conflicts),
        done.operation,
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


async def _abort(ctx: Context, id: str) -> Rebased:
    """The inverse merge, so that other edits made since the rebase stay."""
    child = await capture_workspace(ctx, id)
    before = _rebasing(child)
    plan = await trio.to_thread.run_sync(
        partial(
            merge_trees,
            ctx.differ(child),
            base=before.result,
            ours=child.tree,
            theirs=before.tree,
            take_theirs={clash.path for clash in before.conflicts},
        )
    )
    after = replace(
        child,
        base=before.base,
        rebasing=None,
        repositories=before.repositories,
        from_revision=before.from_revision,
        inherited=before.inherited,
    )
    moves = [move.backwards() for move in before.moves]
    for move in moves:
        if not await trio.to_thread.run_sync(move.is_possible):
            commit = (move.old.head.commit or b"")[:12].decode()
            raise Refused(
                f"cannot abort the rebase of {child.name}: a commit was made since",
                f"run `git reset --soft {commit}` there first, or --continue",
            )
    done = await _carry_out(ctx, child, plan, "abort", after, moves)
    kept = [
        f"{show(clash.path)} stays as it is: you edited what the rebase brought" for clash in plan.conflicts
    ]
    return replace(done, warnings=kept)


async def _carry_out(
    ctx: Context, child: Workspace, plan: Plan, kind: EventKind, after: Workspace, moves: list[Move]
) -> Rebased:
    generation = ctx.history.generation(child, child.tree)
    if not plan.steps and not moves and after == child:
        return Rebased(child.name, None, generation, [])
    operation = new_id()
    await apply(
        ctx,
        child,
        plan.steps,
        operation,
        after,
        [ctx.history.event(child, kind, generation, operation)],
        moves,
    )
    return Rebased(child.name, operation, generation, reporting.changes(plan.steps))


def _rebasing(child: Workspace) -> Rebasing:
    if child.rebasing is None:
        raise Refused(
            f"{child.name} is not in the middle of a rebase", f"`cowfs rebase {child.name}` starts one"
        )
    return child.rebasing


def _tidy(workspace: Workspace) -> None:
    for record in workspace.repositories:
        indexes.tidy(record.git_dir)
