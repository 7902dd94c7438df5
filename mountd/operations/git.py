"""Before and after `cowfs git` runs the real git, which the client does."""

import os

from cowfs.paths import relative, within
from cowfs.protocol.requests import AfterGit, BeforeGit, GetMerging
from cowfs.protocol.results import Merging
from cowfs.protocol.steps import GitPlace, GitRecorded
from cowfs.tree.entry import Entry
from mountd.context import Context
from mountd.repositories.root_history import private_history
from mountd.state.calls import in_thread
from mountd.state.records import Merged, Operation, Place, Root, Workspace, as_path, new_id
from mountd.workspaces import reporting


async def merging(ctx: Context, request: GetMerging) -> Merging:
    place = ctx.addresses.in_conflict(request.address, await ctx.addresses.find(request.address))
    if place and place.unresolved and place.unresolved.verb == "merge":
        return Merging(True, reporting.conflicts(place.unresolved.left))
    return Merging(False, [])


async def before(ctx: Context, request: BeforeGit) -> GitPlace:
    place = await ctx.addresses.find(request.address, forking=True)
    generation, git_dir = None, None
    async with ctx.locks.lock(place.id):
        if request.deletes_ignored and isinstance(place, Root):
            ctx.roots.doubt_unkept(place)
        if request.writes:
            generation = await ctx.capturer.generation(place.id, "before `cowfs git`", automatic=True)
        if request.deletes_ignored:
            await ctx.roots.keep_all(ctx.lineage.root_of(place))
        if not _has_a_repository(place, os.fsencode(request.address.directory)):
            git_dir = as_path(await in_thread(private_history, ctx.home, ctx.contents, place))
    return GitPlace(as_path(place.path), git_dir, generation)


def _has_a_repository(place: Place, directory: bytes) -> bool:
    if not isinstance(place, Workspace):
        return False
    # Under `exec` the caller may be at the path of an ancestor.
    inside = relative(directory, place.path) if within(directory, place.path) else None
    return any(inside is None or within(inside, record.prefix) for record in place.repositories)


async def after(ctx: Context, request: AfterGit) -> GitRecorded:
    """Record what git did to the files as an operation, which `undo` can take back."""
    found = await ctx.addresses.find(request.address, forking=True)
    earlier = ctx.history.find(found, request.generation)
    if earlier is None:
        return GitRecorded(None)
    async with ctx.locks.lock(found.id):
        place, tree = await ctx.capturer.place(found.id)
        done = await in_thread(_done, ctx, place, earlier.tree, tree, request.deletes_ignored)
        if done is None:
            return GitRecorded(None)
        operation = Operation(new_id(), "git", place.id, [], done)
        change = ctx.transactions.begin(place)
        change.log(place, "git", operation.id, request.verb[:80], generation=request.generation)
        change.record(place, operation)
        change.answer(GitRecorded(operation.id), place.id)
        await change.commit()
    return GitRecorded(operation.id)


def _done(ctx: Context, place: Place, before: Entry, after: Entry, deletes_ignored: bool) -> Merged | None:
    differ = ctx.differs.of(place)
    changes = list(differ.source_paths(before, after))
    if deletes_ignored:
        changes += [change for change in differ.ignored_changes(before, after) if not change.new]
    return Merged(before, ctx.trees.edit(before, {c.path: c.new for c in changes})) if changes else None
