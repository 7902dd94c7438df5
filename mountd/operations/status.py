from cowfs.protocol.requests import GetStatus
from cowfs.protocol.results import Status
from mountd.context import Context


async def status(ctx: Context, request: GetStatus) -> Status:
    return await ctx.inspector.status((await ctx.addresses.find_workspace(request.address)).id)
