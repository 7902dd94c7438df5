"""The present state of a root or workspace, as a tree in the store. Callers hold the place's lock."""

import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress

import trio
from msgspec.structs import replace

from cowfs.errors import Damaged, Refused
from cowfs.git.settings import Excludes
from cowfs.overlay.classify import Classified, classify
from cowfs.overlay.freeze import Freezer, Frozen
from cowfs.overlay.journal import segment_file
from cowfs.overlay.overlay import Overlay
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Captured
from cowfs.protocol.streams import explain
from cowfs.store.store import Write
from cowfs.system.crashes import reach
from cowfs.system.linux import mounts, opened
from cowfs.system.mappings import shared_mappings
from cowfs.tree.contents import OPEN_IN_ROOT
from cowfs.tree.entry import Entry
from mountd.calls import answer
from mountd.context import Context
from mountd.finishing import recover
from mountd.git_rest import git_rests
from mountd.records import Place, Root, Workspace
from mountd.unpublished import Unpublished, unpublished

log = logging.getLogger(__name__)

# For a listing, which a mount that hangs must not hold up.
_FLUSH_WAIT = 0.5


async def capture_place(ctx: Context, id: str, suspects: Iterable[bytes] = ()) -> tuple[Place, Entry]:
    """A root comes back unsaved: most looks at it need not be durable."""
    place = ctx.lineage.place(id)
    if isinstance(place, Workspace):
        workspace = await capture_workspace(ctx, id)
        return workspace, workspace.tree
    await recover(ctx, place)
    root: Root = await ctx.roots.scan(place, suspects)
    assert root.tree
    return root, root.tree


async def tree_if_readable(ctx: Context, id: str, *, flushed: bool = False) -> Entry | None:
    """A root that is gone, or a workspace that hangs, must not hide the state of the others."""
    workspace = ctx.lineage.if_live(id)
    if workspace and (provider := ctx.supervisor.running(workspace)) and await provider.ping() is None:
        return None
    with suppress(Refused, Damaged):
        async with ctx.locks.hold(id):
            if ctx.lineage.is_live(id):
                return (await capture_workspace(ctx, id, flushed=flushed)).tree
            return (await capture_place(ctx, id))[1]
    return None


def was_written(ctx: Context, workspace: Workspace) -> bool:
    """Since its last capture."""
    try:
        return os.path.getsize(f"{ctx.home.workspace(workspace.id)}/{segment_file(workspace.segment)}") > 0
    except FileNotFoundError:
        return False


async def present_trees(ctx: Context, ids: Iterable[str]) -> dict[str, Entry | None]:
    """Of many places at once. A workspace that has not been written costs a few calls of `stat`."""
    places = dict.fromkeys(ids)
    workspaces = list(filter(None, map(ctx.lineage.if_live, places)))
    if not workspaces:
        return {}

    def unchanged() -> dict[str, Entry | None]:
        return {
            each.id: each.tree
            for each in workspaces
            if not was_written(ctx, each) and ctx.git.is_as_captured(each)
        }

    with trio.move_on_after(_FLUSH_WAIT):
        paths = {each.path for each in workspaces}
        await trio.to_thread.run_sync(_flush_mappings, paths, abandon_on_cancel=True)
    trees = await trio.to_thread.run_sync(unchanged)

    async def capture(id: str) -> None:
        try:
            trees[id] = await tree_if_readable(ctx, id, flushed=True)
        except Exception as error:
            log.warning("cannot capture %s: %s", id, explain(error))
            trees[id] = None

    async with trio.open_nursery() as nursery:
        for id in places.keys() - trees.keys():
            nursery.start_soon(capture, id)
    return trees


async def present_work(ctx: Context, workspaces: list[Workspace]) -> list[tuple[Workspace, Unpublished]]:
    """Those of the workspaces that have unpublished work. One that cannot be looked at counts too."""
    trees = await present_trees(ctx, [each.id for each in workspaces])
    present = list(filter(None, (ctx.lineage.if_live(each.id) for each in workspaces)))

    def look() -> list[tuple[Workspace, Unpublished]]:
        return [
            (each, unpublished(ctx, each) if trees[each.id] else Unpublished(None, [])) for each in present
        ]

    return [(each, work) for each, work in await trio.to_thread.run_sync(look) if work]


async def record_generation(ctx: Context, id: str, message: str, *, automatic: bool = False) -> str:
    """A state that others can be forked from, with its line in the log."""
    place = ctx.lineage.place(id)
    writes: list[Write] = []
    if isinstance(place, Root):
        await recover(ctx, place)
        rest = await git_rests(ctx, place)
        place, writes = await ctx.roots.snapshot(place)
        heads = await heads_of(ctx, place)
        async with saving_if_it_fails(ctx, place, writes):
            await trio.to_thread.run_sync(rest.check)
    else:
        place, heads = await capture_workspace(ctx, id, logged=False), None
    assert place.tree
    generation = ctx.history.generation(place, place.tree, heads)
    writes += [] if automatic else answer(Captured(generation), id)
    writes.append(ctx.history.event(place, "capture", generation, None, message, automatic=automatic))
    await ctx.lineage.save(place, writes=writes)
    if isinstance(place, Root):
        ctx.roots.keep_in_background(place)
    return generation


@asynccontextmanager
async def saving_if_it_fails(ctx: Context, place: Place, writes: list[Write]) -> AsyncIterator[None]:
    """The next snapshot does not keep again the small ignored files that this one has kept."""
    try:
        yield
    except Refused:
        await ctx.lineage.save(place, writes=writes)
        raise


async def heads_of(ctx: Context, place: Place) -> dict[bytes, bytes | None]:
    """The commit that each of its repositories is at."""
    repositories = ctx.repositories(place)
    return await trio.to_thread.run_sync(lambda: {p: each.commit("HEAD") for p, each in repositories.items()})


async def capture_workspace(
    ctx: Context, id: str, *, logged: bool = True, flushed: bool = False
) -> Workspace:
    workspace = await ctx.supervisor.revive(id)
    provider = ctx.supervisor.running(workspace)
    if provider is None:
        return await _capture_journal(ctx, workspace, logged)
    await recover(ctx, workspace)
    workspace = ctx.lineage.workspace(id)
    if not flushed:
        await trio.to_thread.run_sync(_flush_mappings, {workspace.path})
    frozen = await provider.call(calls.Freeze(workspace.segment), Frozen)
    ctx.roots.doubt(frozen.lost)
    if classified := await _store(ctx, workspace, frozen, logged):
        await provider.call(calls.Adopt(*classified), type(None))
    return ctx.lineage.workspace(id)


async def _capture_journal(ctx: Context, workspace: Workspace, logged: bool) -> Workspace:
    """With no provider, replay the journal here."""

    def freeze() -> tuple[Freezer, Frozen]:
        overlay = Overlay(ctx.home, ctx.contents, workspace.id, replace(workspace.tree), workspace.segment)
        freezer = Freezer(overlay)
        with closing(overlay.journal):
            frozen = freezer.freeze(workspace.segment)
        overlay.journal.sync()
        return freezer, frozen

    freezer, frozen = await trio.to_thread.run_sync(freeze)
    if classified := await _store(ctx, workspace, frozen, logged):
        await trio.to_thread.run_sync(freezer.adopt, *classified)
    return ctx.lineage.workspace(workspace.id)


async def _store(ctx: Context, workspace: Workspace, frozen: Frozen, logged: bool) -> Classified | None:
    differ = ctx.differ(workspace)

    def sort_out() -> tuple[Classified, dict[bytes, Excludes]]:
        excludes = ctx.git.excludes(workspace)
        new_rules = excludes != workspace.ignore_rules
        result = Classified(workspace.tree, {})
        if new_rules or frozen.segment != workspace.segment:
            result = classify(
                differ,
                frozen,
                previous=workspace.tree,
                base=workspace.base,
                excludes=excludes,
                new_rules=new_rules,
            )
        ctx.git.note_unpopulated(workspace, result.tree)
        return result._replace(
            tree=ctx.git.with_added_files(workspace, result.tree, differ.algorithm)
        ), excludes

    reach("capture.frozen")
    classified, excludes = await trio.to_thread.run_sync(sort_out)
    reach("capture.classified")
    if (classified.tree, frozen.segment, excludes) == (
        workspace.tree,
        workspace.segment,
        workspace.ignore_rules,
    ):
        return None
    captured = replace(workspace, tree=classified.tree, segment=frozen.segment, ignore_rules=excludes)
    generation = ctx.history.generation(captured, captured.tree)
    await ctx.lineage.save(
        captured,
        writes=[ctx.history.event(captured, "capture", generation, automatic=True)] if logged else [],
    )
    reach("capture.saved")
    ctx.store.added += sum(end - start for stretches in classified.needs.values() for start, end in stretches)
    return classified


def _flush_mappings(paths: set[bytes]) -> None:
    """Pages written through a shared mapping reach the provider when the file is closed, by anyone."""
    devices = {mount.device for mount in mounts() if mount.path in paths}
    for mapping in shared_mappings():
        if mapping.device in devices:
            # As that process sees it, since it may be in another mount namespace.
            with (
                suppress(OSError),
                opened(b"/proc/%s/root%s" % (os.fsencode(mapping.pid), mapping.path), OPEN_IN_ROOT),
            ):
                pass
