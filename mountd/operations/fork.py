from cowfs.paths import show, within
from cowfs.protocol.requests import Fork
from cowfs.protocol.results import Forked
from mountd.context import Context
from mountd.following import start_following
from mountd.forking import fork_place
from mountd.records import Root, as_path


async def fork(ctx: Context, request: Fork) -> Forked:
    parent = await ctx.addresses.find(request.address, forking=True)
    workspace, warnings = await fork_place(ctx, parent, request)
    start_following(ctx, workspace)
    root = ctx.lineage.root_of(parent)
    if isinstance(parent, Root) and not workspace.repositories and not request.address.is_root:
        in_use = ctx.lineage.in_use() - {root.id}
        for other in ctx.lineage.roots():
            if other.id in in_use and not other.several and within(root.path, other.path):
                warnings.append(f"forked only this directory, as a root of its own, not {show(other.path)}")
    if request.address.confined:
        warnings.append("its mount is not visible in this sandbox")
    return Forked(
        workspace.id,
        workspace.name,
        as_path(workspace.path),
        ctx.state(workspace),
        as_path(root.path),
        [as_path(path) for path in root.layout.values()],
        ctx.history.generation(workspace, workspace.tree),
        warnings,
    )
