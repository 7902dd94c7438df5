import trio

from cowfs.errors import Refused
from cowfs.git import patch
from cowfs.paths import quote, within
from cowfs.protocol.requests import GetDiff
from cowfs.protocol.results import Diff
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.records import Workspace

_OPTIONS = {"patch": ("--patch", "--binary"), "stat": ("--stat",)}


async def diff(ctx: Context, request: GetDiff) -> Diff:
    found = await ctx.addresses.find_workspace(request.address)
    paths = [ctx.addresses.path_in(found, request.address, path) for path in request.paths]
    other = await _against(ctx, found, request.against) if request.against is not None else None
    async with ctx.locks.hold(found.id):
        workspace = await capture_workspace(ctx, found.id)
    differ = ctx.differ(workspace)

    def compare() -> Diff:
        changes = differ.changes(other or workspace.base, workspace.tree)
        changes = [each for each in changes if not paths or any(within(each.path, path) for path in paths)]
        text = b""
        if changes and request.format != "none":
            old = differ.versions([(each.path, each.old) for each in changes])
            new = differ.versions([(each.path, each.new) for each in changes])
            text = patch.render(old, new, differ.algorithm, _OPTIONS[request.format])
        return Diff(reporting.changes(changes), text)

    return await trio.to_thread.run_sync(compare)


async def _against(ctx: Context, workspace: Workspace, text: str) -> Entry:
    other = ctx.lineage.named([ctx.lineage.root_of(workspace)], text)
    if other is None:
        if generation := ctx.history.find(workspace, text):
            return generation.tree
        raise Refused(
            f"{quote(text)} names no workspace and no generation here",
            "see `cowfs agents`, or copy 6 or more characters from `cowfs log`",
        )
    async with ctx.locks.hold(other.id):
        return (await capture_workspace(ctx, other.id)).tree
