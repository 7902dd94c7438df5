from msgspec.structs import replace

from cowfs.protocol.requests import Fsck
from cowfs.protocol.results import Checked
from mountd.context import Context


async def fsck(ctx: Context, request: Fsck) -> Checked:
    found = await ctx.verifier.verify()
    if found.problems and request.repair:
        ctx.repairs += await ctx.repairer.repair()
        found = await ctx.verifier.verify()
    repairs, ctx.repairs = ctx.repairs, []
    return replace(found, repairs=repairs)
