from cowfs.protocol.requests import Rebase
from cowfs.protocol.results import Rebased
from mountd.context import Context
from mountd.merges.checks import check_mergeable
from mountd.repositories.progress import check_parent_is_whole
from mountd.repositories.rest import git_rests
from mountd.state.calls import in_thread


async def rebase(ctx: Context, request: Rebase) -> Rebased:
    child = await ctx.addresses.find_workspace(request.address)
    await ctx.backend.wait_for(child)
    async with ctx.locks.lock(child.parent, child.id):
        check_mergeable(ctx.lineage, ctx.roots, ctx.lineage.workspace(child.id), "rebase")
        rest = await git_rests(
            ctx.repositories, ctx.lineage.place(child.parent), ctx.lineage.workspace(child.id)
        )
        parent, _ = await ctx.capturer.place(child.parent)
        await in_thread(check_parent_is_whole, ctx.repositories, child, "rebase", besides="bisect")
        return await ctx.rebaser.rebase(child.id, parent, rest, ignored=request.ignored)
