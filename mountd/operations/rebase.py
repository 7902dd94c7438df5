from cowfs.protocol.requests import Rebase
from cowfs.protocol.results import Rebased
from mountd.capturing import capture_place
from mountd.context import Context
from mountd.merging import check_mergeable
from mountd.rebasing import rebase_onto


async def rebase(ctx: Context, request: Rebase) -> Rebased:
    child = await ctx.addresses.find_workspace(request.address)
    async with ctx.hold_with_parent(child):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "rebase")
        parent, _ = await capture_place(ctx, child.parent)
        return await rebase_onto(ctx, child.id, parent, ignored=request.ignored)
