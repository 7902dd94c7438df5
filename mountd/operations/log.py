from cowfs.protocol.requests import GetLog
from cowfs.protocol.results import Log
from mountd.context import Context
from mountd.state.records import Workspace


async def log(ctx: Context, request: GetLog) -> Log:
    place = await ctx.addresses.find(request.address)
    places = [place] if isinstance(place, Workspace) else ctx.addresses.roots_seen(request.address, place)
    events = [event for each in places for event in ctx.history.events(each)]
    return Log(sorted(events, key=lambda event: event.time, reverse=True))
