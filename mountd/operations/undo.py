import time
from functools import partial

from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.paths import quote
from cowfs.protocol.requests import Undo
from cowfs.protocol.results import Undone
from mountd import reporting
from mountd.context import Context
from mountd.locks import NAMES
from mountd.merging import check_mergeable, until_still
from mountd.mount_points import check_mount_point
from mountd.records import Operation, Root, Workspace, new_id
from mountd.reversing import reverse


async def undo(ctx: Context, request: Undo) -> Undone:
    root = ctx.lineage.root_of(await ctx.lineage.find(request.address))
    operation = _find(ctx, root, request.operation)
    child = _workspace(ctx, operation.workspaces[0])
    async with ctx.locks.hold(child.parent, child.id):
        operation, child = _find(ctx, root, operation.id), _workspace(ctx, child.id)
        if operation.merged is None:
            return Undone(child.name, operation.kind, await _bring_back(ctx, root, operation), [])
        if not (child.rebasing and child.rebasing.operation == operation.id):
            check_mergeable(ctx, child, f"undo the {operation.kind} of")
        undoing, plan = await until_still(partial(reverse, ctx, operation, child.id, "undo", None))
    return Undone(child.name, operation.kind, undoing, reporting.changes(plan.steps))


def _find(ctx: Context, root: Root, id: str | None) -> Operation:
    operation = ctx.history.last_operation(root) if id is None else ctx.history.find_operation(root, id)
    if operation is None:
        raise Refused(
            "there is nothing to undo"
            if id is None
            else f"{quote(id)} is no operation that can be undone here",
            "`cowfs log` shows the id of each publish, rebase, restore and discard",
        )
    if operation.undone:
        raise Refused(f"{operation.id} has been undone already", f"run the {operation.kind} again to redo it")
    return operation


def _workspace(ctx: Context, id: str) -> Workspace:
    workspace = ctx.lineage.even_if_trashed(id)
    assert isinstance(workspace, Workspace)
    return workspace


async def _bring_back(ctx: Context, root: Root, operation: Operation) -> str:
    workspaces = [replace(_workspace(ctx, id), trashed=None) for id in operation.workspaces]
    parent, undoing = ctx.lineage.place(workspaces[0].parent), new_id()
    async with ctx.locks.hold(*operation.workspaces):
        async with ctx.locks.hold(NAMES):
            for each in workspaces:
                if ctx.lineage.named(root, each.name):
                    raise Refused(f"there is another workspace named {each.name}", "discard that one first")
                check_mount_point(ctx, root, each.path, chosen=False)
            generation = ctx.history.generation(workspaces[0], workspaces[0].tree)
            event = ctx.history.event(parent, "undo", generation, undoing, f"of {operation.id}")
            marked = ctx.history.operation(root, replace(operation, undone=time.time()))
            await ctx.lineage.save(*workspaces, writes=[event, marked])
        for each in workspaces:
            if each.mounted:
                await ctx.supervisor.provider(each)
    return undoing
