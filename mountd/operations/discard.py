from msgspec.structs import replace

from cowfs.protocol.requests import Discard, Own
from cowfs.protocol.results import Discarded
from mountd.context import Context
from mountd.discarding import discard_tree, discard_with_its_owner
from mountd.mount_points import called_from_inside
from mountd.owners import owner_of


async def discard(ctx: Context, request: Discard) -> Discarded:
    top = await ctx.addresses.own_child(request.address, "discard")
    inside = called_from_inside(request.address.directory, top)
    return await discard_tree(
        ctx,
        top,
        force=request.force,
        lease=request.address.lease,
        inside=inside,
        caller=request.address.pid,
        reply=lambda done: done,
    )


async def own(ctx: Context, request: Own) -> None:
    found = await ctx.addresses.own_child(request.address, "discard")
    async with ctx.locks.hold(found.id):
        await ctx.lineage.save(replace(ctx.lineage.workspace(found.id), owner=owner_of(request.address.pid)))
    ctx.nursery.start_soon(discard_with_its_owner, ctx, found.id)
