import time
from contextlib import AsyncExitStack

from msgspec.structs import replace

from cowfs.protocol.requests import Discard
from cowfs.protocol.results import Discarded
from mountd.context import Context
from mountd.mount_points import called_from_inside, take_down
from mountd.records import Operation, Workspace, new_id


async def discard(ctx: Context, request: Discard) -> Discarded:
    top = await ctx.lineage.own_child(request.address, "discard")
    async with AsyncExitStack() as stack:
        # One level at a time: until a workspace is locked, it can get new children.
        ids = [top.id]
        for id in ids:
            await stack.enter_async_context(ctx.locks.hold(id))
            ids += [each.id for each in ctx.lineage.workspaces(top.root) if each.parent == id]
        doomed = await _take_all_down(ctx, [ctx.lineage.workspace(id) for id in ids], request)
        operation, now = new_id(), time.time()
        parent = ctx.lineage.place(top.parent)
        generations = {each.name: ctx.history.generation(each, each.tree) for each in doomed}
        events = [
            ctx.history.event(parent, "discard", id, operation, name) for name, id in generations.items()
        ]
        events.append(ctx.history.operation(parent, Operation(operation, "discard", ids)))
        await ctx.lineage.save(*(replace(each, trashed=now) for each in doomed), writes=events)
    for each in doomed:
        ctx.git.forget(each)
    return Discarded(operation, generations)


async def _take_all_down(ctx: Context, workspaces: list[Workspace], request: Discard) -> list[Workspace]:
    were_running = [each.id for each in workspaces if ctx.supervisor.running(each)]
    done = []
    try:
        for each in workspaces:
            force = request.force or called_from_inside(request.address.directory, each)
            done.append(await take_down(ctx, each.id, even_if_busy=force))
    except Exception:
        for id in were_running:
            await ctx.supervisor.provider(ctx.lineage.workspace(id))
        raise
    return done
