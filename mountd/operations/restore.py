from functools import partial

from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.merge.trees import merge_trees
from cowfs.paths import chosen_by, quote, show
from cowfs.protocol.requests import Restore
from cowfs.protocol.results import Restored
from cowfs.tree.diff import Differ
from cowfs.tree.entry import Generation
from mountd.context import Context
from mountd.merges.checks import as_seen_from, check_no_conflicts, check_obstacles, until_still
from mountd.merges.reversing import merged
from mountd.repositories.rest import git_rests
from mountd.state.calls import in_thread
from mountd.state.records import Operation, new_id
from mountd.workspaces import reporting


async def restore(ctx: Context, request: Restore) -> Restored:
    child = await ctx.addresses.find_workspace(request.address)
    paths = ctx.addresses.paths_in(child, request.address, request.paths)
    generation = ctx.history.find(child, request.generation)
    if generation is None:
        raise Refused(
            f"{quote(request.generation)} names no generation here",
            f"copy 6 or more characters of one from `cowfs log {child.name}`",
        )
    async with ctx.locks.lock(child.id):
        check_no_conflicts(ctx.lineage, child, f"restore {child.name}")
        return await until_still(lambda _: _attempt(ctx, child.id, generation, paths or [b""]))


async def _attempt(ctx: Context, id: str, generation: Generation, paths: list[bytes]) -> Restored:
    rest = await git_rests(ctx.repositories, ctx.lineage.workspace(id))
    child = await ctx.capturer.workspace(id)
    for path in paths:
        if not any(ctx.trees.find(tree, path) for tree in (child.tree, generation.tree)):
            raise Refused(f"{show(path)} is neither in {child.name} nor in that generation", "check the path")
    algorithm, is_chosen = ctx.lineage.root_of(child).algorithm, chosen_by(paths)
    differ = Differ(ctx.trees, ctx.contents, algorithm, [lambda change: not is_chosen(change.path)])
    wanted = (generation.tree, generation.tree if generation.place == child.parent else generation.base)
    plans = []
    for present, tree in zip((child.tree, child.base), wanted, strict=True):
        theirs = await as_seen_from(ctx.differs, tree, generation.layout, child)
        merge = partial(merge_trees, differ, base=present, ours=present, theirs=theirs)
        plans.append(await in_thread(merge))
    plan = replace(plans[0], base=plans[1].base)
    check_obstacles(plan, child, f"restore {child.name}")
    if plan.conflicts:
        raise Refused(
            f"cannot restore {child.name}: {reporting.describe(plan.conflicts)}", "name that path too"
        )
    if not plan.steps and plan.base == child.base:
        return Restored(child.name, None, [])
    after, warnings = replace(child, base=plan.base), []
    if plan.base.source_id != child.base.source_id:
        after = replace(
            after, inherited=child.inherited or child.base, unrestored=child.unrestored or child.base
        )
        warnings.append(
            "this goes back past a publish or rebase; the parent keeps what it has, unless you undo"
        )
    operation = Operation(new_id(), "restore", id, [id], await merged(ctx.trees, child.tree, plan, child, []))
    result = Restored(child.name, operation.id, reporting.changes(plan.steps), warnings)
    change = ctx.transactions.begin()
    change.log(child, "restore", operation.id)
    change.record(child, operation)
    change.answer(result, id)
    await ctx.applier.apply(change, child, plan.steps, operation.id, after, rest)
    return result
