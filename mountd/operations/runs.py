import trio

from cowfs.protocol.requests import CancelRun, FinishRun, ListRuns
from cowfs.protocol.results import Run, Runs
from mountd.context import Context
from mountd.state.records import Root

_REPORT_WAIT = 5


async def list_runs(ctx: Context, request: ListRuns) -> Runs:
    if request.ids:
        return Runs([ctx.runs.find(id).run for id in request.ids])
    place = await ctx.addresses.find(request.address)
    places = ctx.addresses.roots_seen(request.address, place) if isinstance(place, Root) else [place]
    ids = {place.id, *(each.id for top in places for each in ctx.lineage.below(top))}
    return Runs([each.run for each in ctx.runs.of(ids)])


async def finish(ctx: Context, request: FinishRun) -> None:
    await ctx.runner.finish(request.run, request.code, request.timed_out)


async def cancel(ctx: Context, request: CancelRun) -> Run:
    await ctx.runner.cancel(request.run)
    with trio.move_on_after(_REPORT_WAIT):
        while ctx.runs.find(request.run).run.state == "running":
            await trio.sleep(0.01)
    return ctx.runs.find(request.run).run
