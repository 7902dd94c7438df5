"""Planning the merge of a workspace into its parent, and landing it."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio
from msgspec.structs import replace

from cowfs.errors import Conflicted, Refused
from cowfs.git.objects import objects_of
from cowfs.git.program import GitFailed
from cowfs.git.tips import head_of
from cowfs.merge.plan import Plan
from cowfs.merge.trees import merge_trees
from cowfs.paths import show, within
from cowfs.protocol.requests import Publish
from cowfs.protocol.results import Commit, Published
from cowfs.protocol.steps import Publishing
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.applying import apply
from mountd.calls import answer
from mountd.capturing import capture_place, heads_of
from mountd.context import Context
from mountd.git_checks import check_parent
from mountd.git_rest import GitRest, git_rests
from mountd.merging import as_seen_from, check_lengths, check_obstacles
from mountd.records import Operation, Place, Root, Unresolved, Workspace, new_id
from mountd.reversing import merged


class Planned(NamedTuple):
    child: Workspace
    # The child's files that the plan comes from; it may have gone on since.
    tree: Entry
    parent: Place
    ours: Entry
    plan: Plan
    touched: list[bytes]
    # In the parent, since before its files were read.
    rest: GitRest


def labels(child: Workspace) -> tuple[str, str]:
    return "parent", f"agents/{child.name}"


async def plan_publish(ctx: Context, id: str, tree: Entry, request: Publish, moved: list[bytes]) -> Planned:
    """Raises Conflicted, unless the request is for markers."""
    child = ctx.lineage.workspace(id)
    differ = ctx.differ(child)
    touched = await trio.to_thread.run_sync(lambda: [c.path for c in differ.source_paths(child.base, tree)])
    rest = await git_rests(ctx, ctx.lineage.place(child.parent))
    parent, ours = await capture_place(ctx, child.parent, [*touched, *moved])
    await trio.to_thread.run_sync(check_parent, ctx, child, "publish")
    # Finishing an interrupted publish may have moved its base.
    child = ctx.lineage.workspace(id)
    plan = await merge_into(ctx, child, tree, parent, ours, request)
    check_obstacles(plan, parent, f"publish {child.name}")
    if isinstance(parent, Root):
        check_lengths(parent, (step.path for step in plan.steps if step.new), f"publish {child.name}")
    if plan.conflicts and (request.dry_run or not request.markers):
        rebase = f"cowfs rebase {child.name}" + " --ignored" * request.ignored
        raise Conflicted(
            f"cannot publish {child.name}: {reporting.describe(plan.conflicts)}",
            f"run `{rebase}`, resolve it there, and publish again",
            reporting.conflicts(plan.conflicts),
        )
    return Planned(child, tree, parent, ours, plan, touched, rest)


async def merge_into(
    ctx: Context, child: Workspace, tree: Entry, target: Place, ours: Entry, request: Publish
) -> Plan:
    paths = [ctx.addresses.path_in(child, request.address, path) for path in request.paths]
    for path in paths:
        if not any(ctx.trees.find(each, path) for each in (tree, child.base)):
            raise Refused(
                f"{show(path)} is not in {child.name}", f"`cowfs status {child.name}` lists its changes"
            )
    seen = partial(as_seen_from, ctx, origin=child.layout, target=target, ignored=request.ignored)
    base, theirs = await seen(child.base) if request.ignored else child.base, await seen(tree)
    merge = partial(merge_trees, ctx.merge_differ(child), paths=paths, ignored=request.ignored)
    plan = await trio.to_thread.run_sync(
        partial(merge, base=base, ours=ours, theirs=theirs, labels=labels(child))
    )
    if not request.ignored:
        return plan
    # The base goes on naming the workspace, as its files do.
    own = partial(merge, base=child.base, ours=child.base, theirs=tree)
    return replace(plan, base=(await trio.to_thread.run_sync(own)).base)


async def land(ctx: Context, planned: Planned, request: Publish) -> Published:
    child, tree, parent, ours, plan, touched, rest = planned
    differ = ctx.merge_differ(child)
    operation = new_id() if (plan.steps or plan.conflicts) and not request.dry_run else None
    heads = await heads_of(ctx, parent) if operation and isinstance(parent, Root) else None
    before = ctx.history.generation(parent, ours, heads) if operation else None

    def describe() -> Published:
        left = sum(1 for _ in differ.ignored_changes(plan.base, tree))
        warnings, commits = reporting.carried(plan) + _warnings(ctx, child, touched), _own_commits(ctx, child)
        return Published(
            child.name, operation, reporting.changes(plan.steps), left, before, commits, warnings
        )

    def with_the_new_base() -> Workspace:
        after = replace(child, base=plan.base, inherited=child.inherited or child.base)
        if not child.unrestored:
            return after
        sent = {change.path: change.new for change in differ.source_paths(child.base, plan.base)}
        return replace(after, unrestored=ctx.trees.edit(child.unrestored, sent))

    result, after = await trio.to_thread.run_sync(lambda: (describe(), with_the_new_base()))
    if not (operation and before):
        if plan.base != child.base and not request.dry_run:
            await ctx.lineage.save(after)
        return result
    conflicted = None
    if plan.conflicts:
        parent = replace(parent, unresolved=Unresolved("merge", operation, plan.conflicts, labels(child)))
        conflicted = Conflicted(
            f"the merge of {child.name} left conflicts: {reporting.describe(plan.conflicts)}",
            "put each file right and `cowfs git add` it, then run `cowfs git merge --continue` (or --abort)",
            reporting.conflicts(plan.conflicts),
            operation,
        )
    done = Operation(operation, "publish", parent.id, [child.id], await merged(ctx, ours, plan, child, []))
    cut_short = ["it was not discarded: the operation was interrupted"] * request.discard
    writes = [
        ctx.history.event(parent, "publish", before, operation, f"from {child.name}"),
        ctx.history.event(child, "publish", ctx.history.generation(child, tree), operation),
        ctx.history.operation(child, done),
        *answer(conflicted or Publishing(replace(result, warnings=result.warnings + cut_short)), parent.id),
    ]
    await apply(ctx, parent, plan.steps, operation, after, writes, rest)
    if conflicted:
        raise conflicted
    return result


def _warnings(ctx: Context, child: Workspace, touched: list[bytes]) -> list[str]:
    def reason(path: bytes) -> str:
        in_a_root = any(within(path, prefix) for prefix in child.layout)
        return "the `exclude` setting covers" if in_a_root else "is in none of the roots"

    left_out = ctx.left_out(child)
    one_sided = ctx.git.unpopulated(child).submodules
    added = ctx.git.git_files(child.tree).keys() - {record.prefix for record in child.repositories}
    return [
        *(
            f"did not publish {show(path)}, which {reason(path)}"
            for path in touched
            if left_out and left_out(path)
        ),
        *(f"left the submodule {show(prefix)}, which only one side has checked out" for prefix in one_sided),
        *(
            f"the new submodule {show(prefix)} comes as plain files; --branch hands it over as a submodule"
            for prefix in sorted(added)
            if any(within(path, prefix) for path in touched)
        ),
    ]


def _own_commits(ctx: Context, child: Workspace) -> list[Commit]:
    found = []
    for record in child.repositories:
        repository = ctx.git.repository(child, record)
        # The files are published whatever state the workspace has left its repository in.
        with suppress(GitFailed):
            if (head := head_of(record.git_dir)) != record.base.commit:
                with objects_of(repository) as objects:
                    found += reporting.commits(objects.commits(head, record.base.commit))
    return found
