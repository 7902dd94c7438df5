import time

import trio

from cowfs.protocol.requests import Watch
from cowfs.protocol.results import Notice, Seen
from cowfs.protocol.steps import Notices
from mountd.backends.interface import state_of
from mountd.context import Context
from mountd.state.records import as_path, name_of

# The longest wait for events, in seconds, so that mountd notices a client that has left.
_LONGEST_WAIT = 60


async def watch(ctx: Context, request: Watch) -> Notices:
    async with ctx.locks.lock():
        place = await ctx.addresses.find(request.address)

    def news() -> list[Notice] | None:
        roots = {root.id for root in ctx.addresses.roots_seen(request.address, place)}
        return None if request.since is None else ctx.feed.since(request.since, roots)

    with trio.move_on_after(_LONGEST_WAIT):
        while news() == [] and not ctx.stopping.is_set():
            await ctx.feed.grew.park()
    if (notices := news()) is not None:
        return Notices(notices, ctx.feed.revision, ctx.stopping.is_set())
    roots, seen = ctx.addresses.roots_seen(request.address, place), []
    for each in (each for root in roots for each in ctx.lineage.below(root) if not each.is_scaffolding):
        parent = name_of(ctx.lineage.place(each.parent))
        seen.append(Seen(each.name, parent, state_of(ctx.backend, each), as_path(each.path)))
    overflow = [Notice("overflow", request.since, time.time())] if request.since is not None else []
    snapshot = Notice("snapshot", ctx.feed.revision, time.time(), agents=seen)
    return Notices([*overflow, snapshot], ctx.feed.revision, False)
