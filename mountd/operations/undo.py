import time
from functools import partial

from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.merge.plan import Plan
from cowfs.paths import quote, show
from cowfs.protocol.requests import Undo
from cowfs.protocol.results import Undone
from cowfs.system.crashes import reach
from mountd import reporting
from mountd.calls import answer
from mountd.context import Context
from mountd.following import start_following
from mountd.locks import NAMES
from mountd.merging import check_no_conflicts, check_same_roots, until_still
from mountd.mount_points import check_mount_point
from mountd.records import Operation, Place, Root, Workspace, new_id
from mountd.reversing import reverse


async def undo(ctx: Context, request: Undo) -> Undone:
    roots = ctx.addresses.roots_seen(request.address, await ctx.addresses.find(request.address))
    operation = _find(ctx, roots, request.operation)
    for child in filter(None, map(ctx.lineage.if_live, operation.workspaces)):
        await ctx.wait_for(child)
    async with ctx.locks.hold(operation.target, *operation.workspaces):
        operation = _find(ctx, roots, operation.id)
        subject = ctx.lineage.even_if_trashed(next(iter(operation.workspaces), operation.target))
        name = subject.name if isinstance(subject, Workspace) else show(subject.path)
        target = ctx.lineage.place(operation.target)
        if operation.merged is None:
            return await _bring_back(ctx, target, operation)
        if not (target.unresolved and target.unresolved.operation == operation.id):
            for place in (target, *filter(None, map(ctx.lineage.if_live, operation.workspaces))):
                check_no_conflicts(ctx, place, f"undo the {operation.kind} of {name}")
        if isinstance(subject, Workspace) and operation.kind == "publish":
            check_same_roots(ctx, subject, "undo the publish of")

        def reply(undoing: str, plan: Plan) -> Undone:
            return Undone(name, operation.kind, undoing, reporting.changes(plan.steps))

        return await until_still(partial(reverse, ctx, operation, target.id, "undo", reply))


def _find(ctx: Context, roots: list[Root], id: str | None) -> Operation:
    found = (
        ctx.history.last_operation(r, ctx.lineage.if_there)
        if id is None
        else ctx.history.find_operation(r, id)
        for r in roots
    )
    operation = max(filter(None, found), key=lambda each: each.started, default=None)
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


async def _bring_back(ctx: Context, parent: Place, operation: Operation) -> Undone:
    workspaces = [
        replace(ctx.lineage.workspace_even_if_trashed(id), trashed=None) for id in operation.workspaces
    ]
    root, undoing = ctx.lineage.root_of(parent), new_id()
    async with ctx.locks.hold(NAMES):
        for each in workspaces:
            if ctx.lineage.named(ctx.lineage.sharing(root), each.name):
                raise Refused(f"there is another workspace named {each.name}", "discard that one first")
            check_mount_point(ctx, root, each.path, chosen=False)
        generation, write = ctx.history.stored_generation(workspaces[0])
        event = ctx.history.event(parent, "undo", generation, undoing, f"of {operation.id}")
        marked = ctx.history.operation(root, replace(operation, undone=time.time()))
        result = Undone(workspaces[0].name, operation.kind, undoing, [])
        await ctx.lineage.save(
            *workspaces, writes=[write, event, marked, *answer(result, workspaces[0].id)], anyway=True
        )
    reach("undiscard.saved")
    for each in workspaces:
        if each.mounted:
            await ctx.supervisor.provider(each)
        start_following(ctx, each)
    return result
