"""The present state of a root or workspace, as a tree in the store. Callers hold the place's lock."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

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
    excludes = await ctx.roots.excludes(workspace)
    new_rules = excludes != workspace.excludes
    if frozen.segment == workspace.segment and not new_rules:
        return None
    classified = await trio.to_thread.run_sync(
        partial(
            classify,
            ctx.differ(workspace),
            frozen,
            previous=workspace.tree,
            base=workspace.base,
            excludes=excludes,
            new_rules=new_rules,
        )
    )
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
