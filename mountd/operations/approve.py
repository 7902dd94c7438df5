from cowfs.errors import Refused
from cowfs.paths import quote
from cowfs.protocol.requests import Review
from cowfs.protocol.results import HeldPlan
from mountd.context import Context


async def review(ctx: Context, request: Review) -> HeldPlan:
    found = ctx.approvals.find(request.plan)
    if found is None:
        raise Refused(
            f"no publish is held as {quote(request.plan)}", "publish again to get the present plan's id"
        )
    workspace, plan = ctx.lineage.workspace(found[0]), found[1]
    if request.grant is not None:
        ctx.approvals.answer(workspace.id, granted=request.grant)
        generation = ctx.history.generation(workspace, workspace.tree)
        event = ctx.history.event(
            workspace, "grant" if request.grant else "refusal", generation, None, f"plan {plan.id}"
        )
        await ctx.lineage.save(writes=[event])
    return plan
