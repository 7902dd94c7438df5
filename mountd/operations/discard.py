from msgspec.structs import replace

from cowfs.protocol.requests import Discard, Own
from cowfs.protocol.results import Discarded
from mountd.context import Context
from mountd.state.owners import owner_of


async def discard(ctx: Context, request: Discard) -> Discarded:
    top = await ctx.addresses.own_child(request.address, "discard")
    return await ctx.trash.discard(top, request.address, force=request.force, reply=lambda done: done)


async def own(ctx: Context, request: Own) -> None:
    found = await ctx.addresses.own_child(request.address, "discard")
    async with ctx.locks.lock(found.id):
        await ctx.transactions.save(
            replace(ctx.lineage.workspace(found.id), owner=owner_of(request.address.pid))
        )
    ctx.nursery.start_soon(ctx.trash.discard_with_its_owner, found.id)
