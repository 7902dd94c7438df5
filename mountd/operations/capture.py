from cowfs.errors import Refused
from cowfs.protocol.requests import Capture
from cowfs.protocol.results import Captured
from mountd.context import Context

_MAX_MESSAGE = 64 << 10


async def capture(ctx: Context, request: Capture) -> Captured:
    if len(request.message) > _MAX_MESSAGE:
        raise Refused("the message is longer than 65,536 characters", "shorten it")
    place = await ctx.addresses.find(request.address, forking=True)
    async with ctx.locks.lock(place.id):
        return Captured(await ctx.capturer.generation(place.id, request.message))
