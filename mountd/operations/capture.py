import trio

from cowfs.errors import Refused
from cowfs.protocol.requests import Capture
from cowfs.protocol.results import Captured
from cowfs.store.store import Write
from mountd.applying import recover
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.records import Place, Root
from mountd.starting import heads_of

_MAX_MESSAGE = 64 << 10


async def capture(ctx: Context, request: Capture) -> Captured:
    if len(request.message) > _MAX_MESSAGE:
        raise Refused("the message is longer than 65,536 characters", "shorten it")
    place: Place = await ctx.lineage.find(request.address, forking=True)
    writes: list[Write] = []
    async with ctx.locks.hold(place.id):
        if isinstance(place, Root):
            await recover(ctx, place)
            place, writes = await ctx.roots.snapshot(place)
        else:
            place = await capture_workspace(ctx, place.id, logged=False)
        assert place.tree
        generation = ctx.history.generation(
            place, place.tree, await trio.to_thread.run_sync(heads_of, ctx, place, place.tree)
        )
        event = ctx.history.event(place, "capture", generation, message=request.message)
        await ctx.lineage.save(place, writes=[*writes, event])
    if isinstance(place, Root):
        ctx.roots.keep_in_background(place)
    return Captured(generation)
