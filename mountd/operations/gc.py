from cowfs.protocol.requests import Gc
from cowfs.protocol.results import Collection
from mountd.context import Context


async def gc(ctx: Context, request: Gc) -> Collection:
    return await ctx.collector.collect(
        dry_run=request.dry_run, now=request.now, capturing=not request.dry_run
    )
