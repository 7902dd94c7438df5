import time
from contextlib import suppress

import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Refused
from cowfs.paths import quote
from cowfs.protocol.requests import CancelRun, FinishRun, ListRuns
from cowfs.protocol.results import Run, Runs
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.discarding import cancel_run
from mountd.records import Root
from mountd.runs import Recorded, ended

_REPORT_WAIT = 5


async def list_runs(ctx: Context, request: ListRuns) -> Runs:
    if request.ids:
        return Runs([_find(ctx, id).run for id in request.ids])
    place = await ctx.addresses.find(request.address)
    places = ctx.addresses.roots_seen(request.address, place) if isinstance(place, Root) else [place]
    ids = {place.id, *(each.id for top in places for each in ctx.lineage.below(top))}
    return Runs([each.run for each in ctx.runs.of(ids)])


async def finish(ctx: Context, request: FinishRun) -> None:
    recorded = _find(ctx, request.run)
    after = None
    async with ctx.locks.hold(recorded.workspace):
        with suppress(CowfsError):
            after = await capture_workspace(ctx, recorded.workspace)
        recorded = ended(_find(ctx, request.run), request.code, request.timed_out, time.time())
        writes = []
        if after:
            generation, write = ctx.history.stored_generation(after)
            writes.append(write)
            run, sources = (
                replace(recorded.run, after=generation),
                (recorded.sources[0], after.tree.source_id),
            )
            recorded = replace(recorded, run=run, sources=sources)
        ctx.leases.release(request.run, recorded.workspace)
        await ctx.lineage.save(writes=[*writes, ctx.runs.write(recorded)], anyway=True)


async def cancel(ctx: Context, request: CancelRun) -> Run:
    await cancel_run(ctx, _find(ctx, request.run))
    with trio.move_on_after(_REPORT_WAIT):
        while _find(ctx, request.run).run.state == "running":
            await trio.sleep(0.01)
    return _find(ctx, request.run).run


def _find(ctx: Context, id: str) -> Recorded:
    if recorded := ctx.runs.get(id):
        return recorded
    raise Refused(f"there is no run {quote(id)}", "`cowfs runs` lists them")
