import trio

from cowfs.protocol.requests import ListAgents
from cowfs.protocol.results import Agent, Agents
from cowfs.tree.diff import Differ
from cowfs.tree.entry import Entry
from mountd.capturing import tree_if_readable
from mountd.context import Context
from mountd.records import Workspace, as_path


async def agents(ctx: Context, request: ListAgents) -> Agents:
    root = ctx.lineage.root_of(await ctx.lineage.find(request.address))
    ids = [each.id for each in ctx.lineage.below(root)]
    trees = {id: await tree_if_readable(ctx, id) for id in ([root.id, *ids] if ids else ())}
    workspaces = ctx.lineage.below(root)
    names = {each.id: each.name for each in workspaces}

    def count(differ: Differ, workspace: Workspace, tree: Entry | None) -> int | None:
        return len(differ.changes(workspace.base, tree)) if tree else None

    def describe(each: Workspace) -> Agent:
        changes = count(ctx.differ(each), each, trees.get(each.id))
        behind = count(ctx.merge_differ(each), each, trees.get(each.parent))
        return Agent(each.name, names.get(each.parent), ctx.state(each), as_path(each.path), changes, behind)

    return Agents(as_path(root.path), await trio.to_thread.run_sync(lambda: [*map(describe, workspaces)]))
