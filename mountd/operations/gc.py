from cowfs.protocol.requests import Gc
from cowfs.protocol.results import Collection
from mountd.context import Context
from mountd.housekeeping.collecting import collect


async def gc(ctx: Context, request: Gc) -> Collection:
    return await collect(ctx, dry_run=request.dry_run, now=request.now, capturing=not request.dry_run)
