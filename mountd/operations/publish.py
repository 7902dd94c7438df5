from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from cowfs.errors import Conflicted, Refused
from cowfs.git.objects import objects_of
from cowfs.git.program import GitFailed
from cowfs.merge.trees import merge_trees
from cowfs.paths import show, within
from cowfs.protocol.requests import Publish
from cowfs.protocol.results import Commit, Published
from mountd import reporting
from mountd.applying import apply
from mountd.capturing import capture_place, capture_workspace
from mountd.context import Context
from mountd.git_checks import check_parent, check_resolved
from mountd.holds import check_holds
from mountd.merging import as_seen_from, check_mergeable, check_obstacles, until_still
from mountd.records import Operation, Workspace, new_id
from mountd.reversing import merged
from mountd.starting import heads_of


async def publish(ctx: Context, request: Publish) -> Published:
    child = await ctx.lineage.own_child(request.address, "publish")
    async with ctx.locks.hold(child.parent, child.id):
        child = ctx.lineage.workspace(child.id)
        check_mergeable(ctx, child, "publish")
        if child.from_revision:
            raise Refused(
                f"{child.name} was forked from a git revision, not from its parent's files",
                f"run `cowfs publish {child.name} --branch BRANCH`, or rebase it first",
            )
        child = await capture_workspace(ctx, child.id)
        await trio.to_thread.run_sync(check_resolved, ctx, child)
        return await until_still(partial(_attempt, ctx, child.id, request))


async def _attempt(ctx: Context, id: str, request: Publish, moved: list[bytes]) -> Published:
    child = ctx.lineage.workspace(id)
    differ = ctx.differ(child)
    touched = await trio.to_thread.run_sync(
        lambda: [c.path for c in differ.source_paths(child.base, child.tree)]
    )
    parent, ours = await capture_place(ctx, child.parent, [*touched, *moved])
    await trio.to_thread.run_sync(check_parent, ctx, child)
    differ = ctx.merge_differ(child)
    # Finishing an interrupted publish may have moved its base.
    child = ctx.lineage.workspace(id)
    theirs = await as_seen_from(ctx, child.tree, child, parent)
    plan = await trio.to_thread.run_sync(
        partial(merge_trees, differ, base=child.base, ours=ours, theirs=theirs)
    )
    check_obstacles(plan, parent, f"publish {child.name}")
    if plan.conflicts:
        raise Conflicted(
            f"cannot publish {child.name}: {reporting.describe(plan.conflicts)}",
            f"run `cowfs rebase {child.name}`, resolve it there, and publish again",
            reporting.conflicts(plan.conflicts),
        )
    await check_holds(ctx, child, plan, dry_run=request.dry_run)
    left = await trio.to_thread.run_sync(
        lambda: sum(1 for _ in differ.ignored_changes(plan.base, child.tree))
    )
    operation = new_id() if plan.steps and not request.dry_run else None
    before, after = None, replace(child, base=plan.base, inherited=child.inherited or child.base)
    if child.unrestored:
        sent = {change.path: change.new for change in differ.source_paths(child.base, plan.base)}
        after = replace(after, unrestored=ctx.trees.edit(child.unrestored, sent))
    if operation:
        before = ctx.history.generation(
            parent, ours, await trio.to_thread.run_sync(heads_of, ctx, parent, ours)
        )
        events = [
            ctx.history.event(parent, "publish", before, operation, f"from {child.name}"),
            ctx.history.event(child, "publish", ctx.history.generation(child, child.tree), operation),
            ctx.history.operation(
                child, Operation(operation, "publish", [child.id], await merged(ctx, ours, plan, child, []))
            ),
        ]
        await apply(ctx, parent, plan.steps, operation, after, events)
    elif plan.base != child.base and not request.dry_run:
        await ctx.lineage.save(after)
    warnings = await trio.to_thread.run_sync(_warnings, ctx, child, touched)
    commits = await trio.to_thread.run_sync(_own_commits, ctx, child)
    return Published(child.name, operation, reporting.changes(plan.steps), left, before, commits, warnings)


def _warnings(ctx: Context, child: Workspace, touched: list[bytes]) -> list[str]:
    excluded = filter(ctx.merge_differ(child).excludes, touched)
    one_sided = ctx.git.unpopulated(child).submodules
    added = ctx.git.git_files(child.tree).keys() - {record.prefix for record in child.repositories}
    return [
        *(f"left {show(path)}, which the `exclude` setting covers" for path in excluded),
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
        # The files are published by now, whatever state the workspace has left its repository in.
        with suppress(GitFailed):
            if (head := repository.commit("HEAD")) != record.base.commit:
                with objects_of(repository) as objects:
                    found += reporting.commits(objects.commits(head, record.base.commit))
    return found
