from functools import partial

import trio

from cowfs.errors import Conflicted, Refused
from cowfs.protocol import wire
from cowfs.protocol.requests import Publish
from cowfs.protocol.steps import Publishing
from cowfs.settings import load_settings
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.discarding import discard_published
from mountd.git_checks import check_resolved
from mountd.git_rest import git_rests
from mountd.holds import check_holds
from mountd.locks import queue_of, within_the_deadline
from mountd.merging import check_mergeable, check_whole, until_still
from mountd.publishing import land, plan_publish
from mountd.records import Workspace
from mountd.trials import set_up_trial

_QUEUE_POLL = 0.05


async def publish(ctx: Context, request: Publish) -> Publishing:
    child = await ctx.addresses.own_child(request.address, "publish")
    if request.trial is not None:
        async with ctx.hold_with_parent(child):
            return await until_still(partial(_after_the_check, ctx, child.id, request))
    # Not at the head of the line, where it would hold up the others.
    await ctx.wait_for(child)
    async with ctx.locks.queue(*[queue_of(child.parent)] * (not request.dry_run)):
        while not request.dry_run and any(each.trial for each in ctx.lineage.children(child.parent)):
            if ctx.stopping:
                raise wire.Stopping("mountd is stopping", "try again")
            with within_the_deadline():
                await trio.sleep(_QUEUE_POLL)
        async with ctx.locks.hold(child.parent, child.id):
            await _check_ready(ctx, ctx.lineage.workspace(child.id), request)
            return await until_still(partial(_attempt, ctx, child.id, request))


async def _check_ready(ctx: Context, child: Workspace, request: Publish) -> None:
    check_mergeable(ctx, child, "publish")
    if child.trial:
        raise Refused(f"{child.name} is the throwaway workspace of a check", "let the check end")
    if child.from_revision:
        raise Refused(
            f"{child.name} was forked from a git revision, not from its parent's files",
            f"run `cowfs publish {child.name} --branch BRANCH`, or rebase it first",
        )
    if not request.paths and not request.dry_run:
        ctx.leases.check_idle(child, besides=request.address.lease, otherwise="publish only some paths")
    rest = await git_rests(ctx, child)
    child = await capture_workspace(ctx, child.id)
    await trio.to_thread.run_sync(rest.check)
    check_whole(ctx, child, "publish")
    await trio.to_thread.run_sync(check_resolved, ctx, child)


async def _attempt(ctx: Context, id: str, request: Publish, moved: list[bytes]) -> Publishing:
    planned = await plan_publish(ctx, id, ctx.lineage.workspace(id).tree, request, moved)
    approval = await check_holds(ctx, planned.child, planned.ours, planned.plan)
    default = "" if request.dry_run else load_settings().check
    command = default if request.check is None else request.check
    if request.address.sandboxed and (default or command) and planned.plan.steps:
        raise Refused("a check cannot run in this sandbox", "publish from outside it")
    if command and planned.plan.steps and not planned.plan.conflicts:
        trial = await set_up_trial(ctx, planned, request)
        result = Publishing(None, trial, command)
    else:
        try:
            published = await land(ctx, planned, request)
        except Conflicted:
            # Its files are in.
            ctx.approvals.use(approval)
            raise
        result = Publishing(await discard_published(ctx, request, id, planned.tree, published))
    if not request.dry_run and (result.published or result.trial):
        ctx.approvals.use(approval)
    return result


async def _after_the_check(ctx: Context, id: str, request: Publish, moved: list[bytes]) -> Publishing:
    """The same three trees give the same merge. With any other, the caller starts over."""
    trial, child = ctx.lineage.workspace(request.trial or ""), ctx.lineage.workspace(id)
    check_mergeable(ctx, child, "publish")
    if not trial.trial or (trial.trial.workspace, trial.trial.base) != (id, child.base):
        return Publishing(None)
    planned = await plan_publish(ctx, id, trial.trial.tree, request, moved)
    if planned.ours.source_id != trial.base.source_id:
        return Publishing(None)
    published = await land(ctx, planned, request)
    return Publishing(await discard_published(ctx, request, id, planned.tree, published))
