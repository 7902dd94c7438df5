from cowfs.protocol.requests import GetLog
from cowfs.protocol.results import Log
from mountd.context import Context


async def log(ctx: Context, request: GetLog) -> Log:
    return Log(ctx.history.events(await ctx.lineage.find(request.address)))
