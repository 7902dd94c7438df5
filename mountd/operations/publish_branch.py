from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import trio
from msgspec.structs import replace

from cowfs.commits import branch
from cowfs.errors import Conflicted, Refused
from cowfs.git.objects import Objects, objects_of
from cowfs.git.repository import Repository
from cowfs.paths import join, show, within
from cowfs.protocol.requests import PublishBranch
from cowfs.protocol.results import Commit, Conflict, PublishedBranch
from mountd import reporting
from mountd.calls import answer
from mountd.capturing import capture_workspace
from mountd.containment import check_contained
from mountd.context import Context
from mountd.discarding import discard_published
from mountd.git_checks import check_resolved, parent_repositories
from mountd.inheriting import inheritance_of
from mountd.merging import check_mergeable, check_whole
from mountd.records import PrivateRepository, Workspace, as_path, new_id


class _Branch(NamedTuple):
    """One root's."""

    key: str
    tip: bytes
    commits: list[Commit]
    # None if the parent has it already.
    deliver: Callable[[ExitStack], None] | None


async def publish_branch(ctx: Context, request: PublishBranch) -> PublishedBranch:
    child = await ctx.addresses.own_child(request.address, "publish")
    async with ctx.hold_with_parent(child):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "publish")
        if not request.dry_run:
            ctx.leases.check_idle(child, besides=request.address.lease, otherwise="end it")
        child = await capture_workspace(ctx, child.id)
        check_whole(ctx, child, "publish")
        warnings: list[str] = []
        branches = await trio.to_thread.run_sync(_hand_over, ctx, child, request, warnings)
        operation = new_id() if not request.dry_run and any(each.deliver for each in branches) else None
        tip = branches[-1].tip.decode() if branches else None
        commits = [commit for each in branches for commit in each.commits]
        done = PublishedBranch(child.name, operation, request.branch, tip, commits, warnings)
        if operation:
            generation = ctx.history.generation(child, child.tree)
            event = ctx.history.event(child, "publish", generation, operation, f"as {request.branch}")
            published = child.published | {each.key: each.tip for each in branches}
            await ctx.lineage.save(
                replace(child, published=published), writes=[event, *answer(done, child.id)]
            )
        return await discard_published(ctx, request, child.id, child.tree, done)


def _hand_over(ctx: Context, child: Workspace, request: PublishBranch, warnings: list[str]) -> list[_Branch]:
    parents = parent_repositories(ctx, child)
    records = [record for record in child.top_repositories if record.prefix in parents]
    if len(records) < len(child.layout):
        raise Refused(f"{child.name} was not forked from a git checkout", "publish it without --branch")
    check_resolved(ctx, child)
    check_contained(ctx.home, child)
    with ExitStack() as stack, ExitStack() as taking_back:
        branches = []
        for record in records:
            objects = stack.enter_context(objects_of(ctx.git.repository(child, record)))
            if built := _build(ctx, child, record, parents[record.prefix], objects, request.branch, warnings):
                branches.append(built)
        for each in branches:
            if each.deliver and not request.dry_run:
                each.deliver(taking_back)
        taking_back.pop_all()
    return branches


def _build(
    ctx: Context,
    child: Workspace,
    record: PrivateRepository,
    parent: Repository,
    objects: Objects,
    name: str,
    warnings: list[str],
) -> _Branch | None:
    ref, inheritance, top = branch.ref_for(parent, name), inheritance_of(ctx, child, record), record.prefix
    changes = ctx.differ(child).changes(child.inherited or child.base, child.tree)
    changed = {change.path for change in changes if within(change.path, top)}
    for prefix in ctx.git.git_files(child.tree).keys() - child.layout.keys():
        if inside := {path for path in changed if within(path, prefix)}:
            warnings.append(
                f"a branch cannot hold what changed in {show(prefix)}; push that from the workspace"
            )
            changed -= inside
    old, key, tree = parent.commit(ref), f"{show(top)}:{name}", ctx.trees.find(child.tree, top)
    ctx.contents.pool(child.root, parent.algorithm).fill(parent)
    assert tree
    local, absent = (
        {path[len(top) :].lstrip(b"/") for path in changed},
        ctx.git.status(child, record).is_sparse,
    )
    tip, conflicts = branch.build(objects, inheritance, child.name, tree, local, absent)
    if paths := sorted(join(top, path) for path in conflicts):
        raise Conflicted(
            f"{child.name} builds on uncommitted edits to {show(paths[0])}",
            f"commit those in the parent and run `cowfs rebase {child.name}`, or do without --branch",
            [Conflict(as_path(path), "inherited") for path in paths],
        )
    if tip is None or tip == inheritance.commit:
        return None
    if old and not objects.is_ancestor(old, tip):
        if old != child.published.get(key):
            raise Refused(f"the branch {show(name)} has commits that {child.name} lacks", "name a new branch")
        warnings.append(f"this replaces {old[:12].decode()}, which {child.name} published there before")
    deliver = partial(branch.deliver, objects, inheritance.private, parent, ref, tip, old)
    commits = reporting.commits(objects.commits(tip, inheritance.commit))
    return _Branch(key, tip, commits, None if tip == old else deliver)
