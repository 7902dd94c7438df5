from functools import partial

import trio

from cowfs.protocol.requests import Rebase
from cowfs.protocol.results import Rebased
from mountd.capturing import capture_place
from mountd.context import Context
from mountd.git_checks import check_parent_is_whole
from mountd.git_rest import git_rests
from mountd.merging import check_mergeable
from mountd.rebasing import rebase_onto


async def rebase(ctx: Context, request: Rebase) -> Rebased:
    child = await ctx.addresses.find_workspace(request.address)
    async with ctx.hold_with_parent(child):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "rebase")
        rest = await git_rests(ctx, ctx.lineage.place(child.parent), ctx.lineage.workspace(child.id))
        parent, _ = await capture_place(ctx, child.parent)
        await trio.to_thread.run_sync(partial(check_parent_is_whole, ctx, child, "rebase", besides="bisect"))
        return await rebase_onto(ctx, child.id, parent, rest, ignored=request.ignored)
