import trio
from msgspec.structs import replace

from cowfs.commits import branch
from cowfs.errors import Conflicted, Refused
from cowfs.git.objects import objects_of
from cowfs.paths import show, within
from cowfs.protocol.requests import PublishBranch
from cowfs.protocol.results import Conflict, PublishedBranch
from mountd import reporting
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.git_checks import check_resolved, parent_repository
from mountd.inheriting import inheritance_of
from mountd.merging import check_mergeable
from mountd.records import Workspace, as_path, new_id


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
    parent, record = parent_repository(ctx, child), child.top_repository
    if not (parent and record):
        raise Refused(f"{child.name} was not forked from a git checkout", "publish it without --branch")
    check_resolved(ctx, child)
    ref, inheritance = branch.ref_for(parent, request.branch), inheritance_of(ctx, child, record)
    nested = [prefix for prefix in ctx.git.git_files(child.tree) if prefix]
    changed = {change.path for change in ctx.differ(child).changes(child.inherited or child.base, child.tree)}
    warnings = []
    for prefix in nested:
        if inside := {path for path in changed if within(path, prefix)}:
            warnings.append(
                f"a branch cannot hold what changed in {show(prefix)}; push that from the workspace"
            )
            changed -= inside
    old = parent.commit(ref)
    ctx.contents.pool(child.root, parent.algorithm).fill(parent)
    with objects_of(inheritance.private) as objects:
        absent = ctx.git.status(child, record).is_sparse
        tip, conflicts = branch.build(objects, inheritance, child.name, child.tree, changed, absent)
        if conflicts:
            raise Conflicted(
                f"{child.name} builds on uncommitted edits to {show(min(conflicts))}",
                f"commit those in the parent and run `cowfs rebase {child.name}`, or do without --branch",
                [Conflict(as_path(path), "inherited") for path in sorted(conflicts)],
            )
        if tip is None or tip == inheritance.commit:
            return PublishedBranch(child.name, None, request.branch, None, [], warnings)
        if old and not objects.is_ancestor(old, tip):
            if old != child.published.get(request.branch):
                raise Refused(
                    f"the branch {show(request.branch)} has commits that {child.name} lacks",
                    "name a new branch",
                )
            warnings.append(f"this replaces {old[:12].decode()}, which {child.name} published there before")
        operation = None if request.dry_run or tip == old else new_id()
        if operation:
            branch.deliver(objects, inheritance.private, parent, ref, tip, old)
        commits = reporting.commits(objects.commits(tip, inheritance.commit))
    return PublishedBranch(child.name, operation, request.branch, tip.decode(), commits, warnings)
