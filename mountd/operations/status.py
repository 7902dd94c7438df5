import trio

from cowfs.protocol.requests import GetStatus
from cowfs.protocol.results import Conflict, Status
from mountd import reporting
from mountd.capturing import capture_place, tree_if_readable
from mountd.context import Context
from mountd.git_checks import git_operation, unmerged_in_git
from mountd.rebasing_git import left_in_conflict
from mountd.records import as_path
from mountd.unpublished import git_work

_RUNS_SHOWN = 10


async def status(ctx: Context, request: GetStatus) -> Status:
    found = await ctx.addresses.find_workspace(request.address)
    async with ctx.locks.hold(found.id):
        _, tree = await capture_place(ctx, found.id)
        workspace = ctx.lineage.workspace(found.id)
    # After the capture, which may tell of lost files that the root's watcher knows nothing of.
    root = await tree_if_readable(ctx, found.root)
    parent = root if found.parent == found.root else await tree_if_readable(ctx, found.parent)
    differ = ctx.differ(workspace)
    exact = (each.run for each in ctx.runs.of({found.id}) if each.sources == (tree.source_id, tree.source_id))
    runs = list({tuple(run.command): run for run in exact}.values())[-_RUNS_SHOWN:]
    behind = await trio.to_thread.run_sync(
        lambda: len(ctx.merge_differ(workspace).changes(workspace.base, parent)) if parent else None
    )
    return await trio.to_thread.run_sync(
        lambda: Status(
            name=workspace.name,
            state=ctx.state(workspace),
            changes=reporting.changes(differ.changes(workspace.base, tree)),
            conflicts=reporting.conflicts(left_in_conflict(ctx, workspace))
            + [Conflict(as_path(path), "git") for path in unmerged_in_git(ctx, workspace)],
            git_work=git_work(ctx, workspace),
            git_operation=git_operation(ctx, workspace),
            behind=behind,
            ignored_changed=sum(1 for _ in differ.ignored_changes(workspace.base, tree)),
            lost=[as_path(path) for path in differ.lost(tree, root)],
            runs=runs,
            stays=ctx.followers.get(workspace.id) if behind else None,
        )
    )
