from cowfs.errors import Refused
from cowfs.protocol.requests import Capture
from cowfs.protocol.results import Captured
from mountd.capturing import record_generation
from mountd.context import Context

_MAX_MESSAGE = 64 << 10


async def capture(ctx: Context, request: Capture) -> Captured:
    if len(request.message) > _MAX_MESSAGE:
        raise Refused("the message is longer than 65,536 characters", "shorten it")
    place = await ctx.addresses.find(request.address, forking=True)
    async with ctx.locks.hold(place.id):
        return Captured(await record_generation(ctx, place.id, request.message))
