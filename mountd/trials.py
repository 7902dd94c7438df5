"""The throwaway workspace in which `publish --check` runs its command."""

from cowfs.protocol.requests import Fork, Publish
from mountd.applying import apply
from mountd.context import Context
from mountd.discarding import discard_tree, discard_with_its_owner
from mountd.forking import fork_place
from mountd.git_rest import git_rests
from mountd.owners import owner_of
from mountd.publishing import Planned, merge_into
from mountd.records import Trial, new_id


async def set_up_trial(ctx: Context, planned: Planned, request: Publish) -> str | None:
    """The parent as it would be after the publish. None if it has moved since the plan."""
    child = planned.child
    trial = await fork_place(
        ctx,
        planned.parent,
        Fork(request.address, f"check-{new_id()}"),
        [],
        owner=owner_of(request.address.pid),
        trial=Trial(child.id, child.base, planned.tree),
    )
    ctx.nursery.start_soon(discard_with_its_owner, ctx, trial.id)
    ready = False
    try:
        async with ctx.locks.hold(trial.id):
            if trial.base.source_id == planned.ours.source_id:
                plan = await merge_into(ctx, child, planned.tree, trial, trial.tree, request)
                await apply(ctx, trial, plan.steps, new_id(), None, [], await git_rests(ctx, trial))
                ready = True
    finally:
        if not ready:
            await discard_tree(ctx, trial, force=True)
    return trial.id if ready else None
