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
        change = ctx.transactions.begin()
        change.log(workspace, "grant" if request.grant else "refusal", None, f"plan {plan.id}")
        await change.commit()
    return plan
