from cowfs.protocol.requests import Fsck
from cowfs.protocol.results import Checked
from mountd.context import Context
from mountd.housekeeping.repairing import repair
from mountd.housekeeping.verifying import verify


async def fsck(ctx: Context, request: Fsck) -> Checked:
    found = await verify(ctx)
    if found.problems and request.repair:
        ctx.repairs += await repair(ctx)
        found = await verify(ctx)
    repairs, ctx.repairs = ctx.repairs, []
    return Checked(not found.problems, len(found.verdicts.known), found.problems, repairs)
