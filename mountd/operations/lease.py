import time

from cowfs.protocol.requests import ReleaseLease, TakeLease
from mountd.context import Context
from mountd.state.leases import Lease
from mountd.state.owners import owner_of
from mountd.state.records import new_id


async def take(ctx: Context, request: TakeLease) -> str:
    workspace = await ctx.addresses.find_workspace(request.address)
    expires = None if request.timeout is None else time.time() + request.timeout
    lease, id = Lease(workspace.id, owner_of(request.address.pid), request.purpose[:80], expires), new_id()
    # A merge that is under way ends first.
    async with ctx.locks.lock(workspace.id):
        ctx.leases.take(id, lease)
    return id


async def release(ctx: Context, request: ReleaseLease) -> None:
    ctx.leases.release(request.lease, request.workspace)
