import trio
from msgspec.structs import replace

from cowfs.commits import branch
from cowfs.errors import Conflicted, Refused
from cowfs.git.objects import objects_of
from cowfs.git.repository import Repository
from cowfs.paths import show, within
from cowfs.protocol.requests import PublishBranch
from cowfs.protocol.results import Conflict, PublishedBranch
from mountd import reporting
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.merging import check_mergeable
from mountd.records import Root, Workspace, as_path, new_id


async def publish_branch(ctx: Context, request: PublishBranch) -> PublishedBranch:
    child = await ctx.lineage.own_child(request.address, "publish")
    async with ctx.locks.hold(child.parent, child.id):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "publish")
        child = await capture_workspace(ctx, child.id)
        result = await trio.to_thread.run_sync(_hand_over, ctx, child, request)
        if result.operation and result.commit:
            generation = ctx.history.generation(child, child.tree)
            event = ctx.history.event(child, "publish", generation, result.operation, f"as {request.branch}")
            published = child.published | {request.branch: result.commit.encode()}
            await ctx.lineage.save(replace(child, published=published), writes=[event])
    return result


def _hand_over(ctx: Context, child: Workspace, request: PublishBranch) -> PublishedBranch:
    root, above = Repository.at(ctx.lineage.root_of(child).path), ctx.lineage.place(child.parent)
    parent = (
        root
        if isinstance(above, Root)
        else above.top_repository and ctx.git.repository(above, above.top_repository)
    )
    record = child.top_repository
    if not (root and parent and record):
        raise Refused(f"{child.name} was not forked from a git checkout", "publish it without --branch")
    ref, differ = branch.ref_for(parent, request.branch), ctx.differ(child)
    nested = [prefix for prefix in ctx.git.git_files(child.tree) if prefix]
    changed = [change.path for change in differ.changes(child.base, child.tree)]
    outside = [path for path in changed if not any(within(path, prefix) for prefix in nested)]
    warnings = [
        f"a branch cannot hold what changed in the repository {show(prefix)}; push that from the workspace"
        for prefix in nested
        if any(within(path, prefix) for path in changed)
    ]
    private = ctx.git.repository(child, record)
    source = branch.Source(child.name, private, record.base.commit, child.base, child.tree, outside)
    old = parent.commit(ref)
    ctx.contents.pool(child.root, parent.algorithm).fill(parent)
    with objects_of(private) as objects:
        tip, conflicts = branch.build(objects, differ, source, root)
        if conflicts:
            raise Conflicted(
                f"{child.name} builds on uncommitted edits to {show(conflicts[0])}",
                f"commit those in the parent and run `cowfs rebase {child.name}`, or do without --branch",
                [Conflict(as_path(path), "inherited") for path in conflicts],
            )
        if tip is None or tip == source.start:
            return PublishedBranch(child.name, None, request.branch, None, [], warnings)
        if old not in (None, child.published.get(request.branch)) and not objects.is_ancestor(old, tip):
            raise Refused(
                f"the branch {show(request.branch)} has commits that {child.name} lacks", "name a new branch"
            )
        operation = None if request.dry_run or tip == old else new_id()
        if operation:
            branch.deliver(objects, source, parent, ref, tip, old)
        commits = reporting.commits(objects.commits(tip, source.start))
    return PublishedBranch(child.name, operation, request.branch, tip.decode(), commits, warnings)
