from functools import partial

import trio
from msgspec.structs import replace

from cowfs.errors import Conflicted
from cowfs.merge.trees import merge_trees
from cowfs.protocol.requests import Publish
from cowfs.protocol.results import Published
from mountd import reporting
from mountd.applying import apply
from mountd.capturing import capture_place, capture_workspace
from mountd.context import Context
from mountd.merging import check_mergeable, check_obstacles, until_still
from mountd.records import new_id


async def publish(ctx: Context, request: Publish) -> Published:
    child = await ctx.lineage.own_child(request.address, "publish")
    async with ctx.locks.hold(child.parent, child.id):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "publish")
        await capture_workspace(ctx, child.id)
        return await until_still(partial(_attempt, ctx, child.id, request))


async def _attempt(ctx: Context, id: str, request: Publish, moved: list[bytes]) -> Published:
    child = ctx.lineage.workspace(id)
    differ = ctx.differ(child)
    touched = await trio.to_thread.run_sync(
        lambda: [c.path for c in differ.source_paths(child.base, child.tree)]
    )
    parent, ours = await capture_place(ctx, child.parent, [*touched, *moved])
    # Finishing an interrupted publish may have moved its base.
    child = ctx.lineage.workspace(id)
    plan = await trio.to_thread.run_sync(
        partial(merge_trees, differ, base=child.base, ours=ours, theirs=child.tree)
    )
    check_obstacles(plan, parent, f"publish {child.name}")
    if plan.conflicts:
        raise Conflicted(
            f"cannot publish {child.name}: {reporting.describe(plan.conflicts)}",
            f"run `cowfs rebase {child.name}`, resolve it there, and publish again",
            reporting.conflicts(plan.conflicts),
        )
    left = await trio.to_thread.run_sync(
        lambda: sum(1 for _ in differ.ignored_changes(plan.base, child.tree))
    )
    operation = new_id() if plan.steps and not request.dry_run else None
    before = None
    if operation:
        before = ctx.history.generation(parent, ours)
        events = [
            ctx.history.event(parent, "publish", before, operation, f"from {child.name}"),
            ctx.history.event(child, "publish", ctx.history.generation(child, child.tree), operation),
        ]
        await apply(ctx, parent, plan.steps, operation, replace(child, base=plan.base), events)
    elif plan.base != child.base and not request.dry_run:
        await ctx.lineage.save(replace(child, base=plan.base))
    return Published(child.name, operation, reporting.changes(plan.steps), left, before)
