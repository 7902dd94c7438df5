import trio
from msgspec.structs import replace

from cowfs.protocol.requests import ListAgents
from cowfs.protocol.results import Agent, Agents
from cowfs.system.linux import disk_use
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.capturing import present_trees
from mountd.context import Context
from mountd.forecasting import Forecaster
from mountd.git_checks import git_operation
from mountd.records import Place, Workspace, as_path
from mountd.unpublished import git_work


async def agents(ctx: Context, request: ListAgents) -> Agents:
    caller = await ctx.addresses.find(request.address)
    roots = ctx.addresses.roots_seen(request.address, caller)

    def listed() -> list[Workspace]:
        found = [each for root in roots for each in ctx.lineage.below(root) if not each.trial]
        if own := request.address.confined:
            return [each for each in found if own in (place.id for place in ctx.lineage.line(each))]
        return found

    trees = await present_trees(ctx, [id for each in listed() for id in (each.parent, each.id)])
    workspaces = [each for each in listed() if each.id in trees]
    places = {place.id: place for place in ctx.lineage.places()}
    described = await trio.to_thread.run_sync(_describe, ctx, workspaces, places, trees)
    unresolved = (places[root.id].unresolved for root in roots if not request.address.confined)
    conflicts = [clash for each in unresolved if each for clash in each.left]
    busy = {each.name: bool(ctx.leases.on(each.id)) for each in workspaces}
    described = [replace(agent, busy=True) if busy[agent.name] else agent for agent in described]
    return Agents(as_path(roots[0].path), described, reporting.conflicts(conflicts))


def _describe(
    ctx: Context, workspaces: list[Workspace], places: dict[str, Place], trees: dict[str, Entry | None]
) -> list[Agent]:
    forecaster, families = Forecaster(ctx), dict[str, list[Workspace]]()
    for each in workspaces:
        if trees[each.id]:
            families.setdefault(each.parent, []).append(each)
    clashes: dict[str, list[str]] = {}
    for id, family in families.items():
        for name, other in forecaster.between(family, tree) if (tree := trees.get(id)) else ():
            clashes.setdefault(name, []).append(other)

    def describe(each: Workspace) -> Agent:
        parent, root = places[each.parent], places[each.root]
        forecast = forecaster.alone(each, trees.get(each.parent)) if trees[each.id] else None
        return Agent(
            name=each.name,
            parent=parent.name if isinstance(parent, Workspace) else None,
            state=ctx.state(each),
            mount=as_path(each.path),
            roots=[as_path(path) for path in root.layout.values()],
            changes=forecast.changes if forecast else None,
            behind=forecast.behind if forecast else None,
            conflicts_with_parent=bool(forecast and forecast.conflicts),
            conflicts_with=sorted(clashes.get(each.name, ())),
            follow=each.follow,
            disk=disk_use(ctx.home.workspace(each.id)) + (forecast.size if forecast else 0),
            git_work=git_work(ctx, each) if forecast else [],
            git_operation=git_operation(ctx, each) if forecast else None,
            stays=ctx.followers.get(each.id) if forecast and forecast.behind else None,
        )

    described = [describe(each) for each in workspaces]
    ctx.forecasts = forecaster.known
    return described
