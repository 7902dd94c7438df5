from collections.abc import Sequence

import trio

from cowfs.protocol.requests import ListUnpublished
from cowfs.protocol.steps import AtStake
from mountd.capturing import present_work
from mountd.context import Context
from mountd.records import Place
from mountd.unpublished import describe, unpublished


async def at_stake(ctx: Context, request: ListUnpublished) -> AtStake:
    def lines(places: Sequence[Place]) -> list[str]:
        return [describe(ctx, place, work) for place in places if (work := unpublished(ctx, place))]

    live = [describe(ctx, each, work) for each, work in await present_work(ctx, ctx.lineage.workspaces())]
    roots = await trio.to_thread.run_sync(lines, ctx.lineage.roots())
    damaged = [f"the workspace {name} is damaged" for name in ctx.lineage.damaged.values()]
    trash = [each for each in ctx.lineage.with_the_trash() if each.trashed]
    return AtStake(live + roots + damaged, await trio.to_thread.run_sync(lines, trash))
