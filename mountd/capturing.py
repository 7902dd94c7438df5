"""The present state of a root or workspace, as a tree in the store. Callers hold the place's lock."""

import os
from collections.abc import Iterable
from contextlib import suppress

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.fuse import mounting
from cowfs.linux import opened, shared_mappings
from cowfs.overlay.classify import Classified, classify
from cowfs.overlay.freeze import Freezer, Frozen
from cowfs.overlay.overlay import Overlay
from cowfs.protocol import provider as calls
from cowfs.tree.contents import OPEN_IN_ROOT
from cowfs.tree.entry import Entry
from mountd.applying import recover
from mountd.context import Context
from mountd.records import Place, Root, Workspace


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


async def tree_if_readable(ctx: Context, id: str) -> Entry | None:
    """A root that is gone or unreadable must not hide the state of its workspaces."""
    with suppress(Refused):
        async with ctx.locks.hold(id):
            return (await capture_place(ctx, id))[1]
    return None


async def capture_workspace(ctx: Context, id: str, *, logged: bool = True) -> Workspace:
    workspace = await ctx.supervisor.revive(id)
    provider = ctx.supervisor.running(workspace)
    if provider is None:
        return await _capture_journal(ctx, workspace, logged)
    await recover(ctx, workspace)
    workspace = ctx.lineage.workspace(id)
    await trio.to_thread.run_sync(_flush_mappings, workspace.path)
    if classified := await _store(ctx, workspace, await provider.call(calls.Freeze(), Frozen), logged):
        await provider.call(calls.Adopt(*classified), type(None))
    return ctx.lineage.workspace(id)


async def _capture_journal(ctx: Context, workspace: Workspace, logged: bool) -> Workspace:
    """With no provider, replay the journal here."""

    def freeze() -> tuple[Freezer, Frozen]:
        overlay = Overlay(ctx.home, ctx.contents, workspace.id, replace(workspace.tree), workspace.segment)
        overlay.scratch.sync()
        freezer = Freezer(overlay)
        return freezer, freezer.freeze()

    freezer, frozen = await trio.to_thread.run_sync(freeze)
    if classified := await _store(ctx, workspace, frozen, logged):
        await trio.to_thread.run_sync(freezer.adopt, *classified)
    return ctx.lineage.workspace(workspace.id)


async def _store(ctx: Context, workspace: Workspace, frozen: Frozen, logged: bool) -> Classified | None:
    differ = ctx.differ(workspace)

    def sort_out() -> tuple[Classified, bytes]:
        excludes = ctx.git.excludes(workspace)
        new_rules = excludes != workspace.excludes
        result = Classified(workspace.tree, set())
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

    classified, excludes = await trio.to_thread.run_sync(sort_out)
    if (classified.tree, frozen.segment, excludes) == (workspace.tree, workspace.segment, workspace.excludes):
        return None
    captured = replace(workspace, tree=classified.tree, segment=frozen.segment, excludes=excludes)
    generation = ctx.history.generation(captured, captured.tree)
    await ctx.lineage.save(
        captured, writes=[ctx.history.event(captured, "capture", generation)] if logged else []
    )
    return classified


def _flush_mappings(mount: bytes) -> None:
    """Pages written through a shared mapping reach the provider when the file is closed, by anyone."""
    device = mounting.device_of(mount)
    for mapping in shared_mappings():
        if mapping.device == device:
            # As that process sees it, since it may be in another mount namespace.
            with (
                suppress(OSError),
                opened(b"/proc/%s/root%s" % (os.fsencode(mapping.pid), mapping.path), OPEN_IN_ROOT),
            ):
                pass
