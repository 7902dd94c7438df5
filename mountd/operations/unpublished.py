from collections.abc import Sequence

from cowfs.protocol.requests import ListUnpublished
from cowfs.protocol.steps import AtStake
from mountd.context import Context
from mountd.state.calls import in_thread
from mountd.state.records import Place


async def at_stake(ctx: Context, request: ListUnpublished) -> AtStake:
    def lines(places: Sequence[Place]) -> list[str]:
        return [
            ctx.unpublished.describe(place, work) for place in places if (work := ctx.unpublished.of(place))
        ]

    live = [
        ctx.unpublished.describe(each, work)
        for each, work in await ctx.capturer.present_work(ctx.lineage.workspaces())
    ]
    roots = await in_thread(lines, ctx.lineage.roots())
    damaged = [f"the workspace {name} is damaged" for name in ctx.lineage.damaged.values()]
    trash = [each for each in ctx.lineage.with_the_trash() if each.trashed]
    return AtStake(live + roots + damaged, await in_thread(lines, trash))
