"""`fsck --repair`: copying everything aside, and then taking what is damaged out of use."""

import os
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Damaged
from cowfs.home import Home
from cowfs.overlay.journal import SYNCED_FILE, DamagedJournal, segment_file, segment_of
from cowfs.overlay.overlay import Overlay
from cowfs.paths import join, listed, show
from cowfs.protocol.results import Event
from cowfs.store.store import Table, Write
from cowfs.system import mounting
from cowfs.tree.entry import Entry, Generation, Stored
from mountd import record_copies
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.housekeeping.references import entries_in, replayed_references
from mountd.housekeeping.setting_aside import copy_aside, where_the_commits_are
from mountd.housekeeping.verdicts import Verdicts
from mountd.records import Operation, Pending, Workspace
from mountd.runs import Runs


async def repair(ctx: Context) -> list[str]:
    """Returns what it did, and how to get at what is left."""
    async with ctx.locks.queue("gc"), ctx.locks.alone():
        aside = await trio.to_thread.run_sync(copy_aside, ctx.home, ctx.store)
        mender = _Mender(ctx)
        lines = [
            f"everything as it was before the repair is in {show(aside.path)}; delete that when you are done"
        ]
        lines += await trio.to_thread.run_sync(_mend_records, ctx, aside, mender)
        ctx.lineage.load()
        for workspace in ctx.lineage.with_the_trash():
            if not await trio.to_thread.run_sync(mender.is_sound, workspace):
                lines += await _mend_workspace(ctx, workspace, mender)
        for root in ctx.lineage.roots():
            ctx.roots.forget(root.id)
            await ctx.lineage.save(replace(root, tree=None))
        lines += await _drop_history(ctx, mender)
        damaged = [
            digest for digest, problem in mender.verdicts.known.items() if problem and len(digest) == 32
        ]
        await trio.to_thread.run_sync(ctx.store.delete, damaged)
        for workspace in (each for each in ctx.lineage.workspaces() if each.mounted):
            with suppress(CowfsError):
                await ctx.supervisor.provider(workspace)
    return lines


class _Mender:
    """Makes trees whole by leaving out what cannot be read. It blocks."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.verdicts = Verdicts(ctx)
        self._whole: dict[bytes, bool] = {}

    def is_whole(self, entry: Entry) -> bool:
        if self.verdicts.on_content(entry.content):
            return False
        if not entry.is_dir or not isinstance(entry.content, Stored):
            return True
        if (digest := entry.content.digest) not in self._whole:
            self._whole[digest] = all(map(self.is_whole, self._ctx.trees.children(entry).values()))
        return self._whole[digest]

    def is_sound(self, workspace: Workspace) -> bool:
        with suppress(Damaged):
            return all(
                map(
                    self.is_whole,
                    [*entries_in(workspace), *replayed_references(self._ctx, workspace).entries],
                )
            )
        return False

    def mended(
        self, entry: Entry, fallback: Entry | None, lost: list[bytes], path: bytes = b""
    ) -> Entry | None:
        """`entry`, with the `fallback`'s version or nothing in place of each part that is damaged."""
        if self.is_whole(entry):
            return entry
        if not entry.is_dir or self.verdicts.on_content(entry.content):
            lost.append(path or b".")
            return fallback
        trees = self._ctx.trees
        children = {
            name: self.mended(child, trees.children(fallback).get(name), lost, join(path, name))
            for name, child in trees.children(entry).items()
        }
        return trees.put(entry, {name: child for name, child in children.items() if child})


def _mend_records(ctx: Context, aside: Home, mender: _Mender) -> list[str]:
    """A workspace's record comes back from its second copy. Any other damaged record is dropped."""
    store, lines, roots = ctx.store, [], {root.id for root in ctx.lineage.roots()}
    writes: list[Write] = [(table, key, None) for table in Table for key, _ in store.damaged(table)]
    # Without its record a kept file is merely lost, as an ignored file can be.
    kept = ((key, digest) for key, digest in store.items(Table.KEPT) if not key.endswith(b" total"))
    writes += [(Table.KEPT, key, None) for key, digest in list(kept) if mender.verdicts.on_object(digest)]
    workspaces = {each.id: each for each in ctx.lineage.with_the_trash()}
    for id, name in ctx.lineage.damaged.items():
        copy = record_copies.read(ctx.home, id)
        if isinstance(copy, Workspace) and copy.root in roots:
            workspaces[id] = copy
            lines.append(f"{name} is back, from the second copy of its record")
            continue
        lines += [
            f"{name} was set aside, since nothing says what its files were",
            *where_the_commits_are(aside, id),
        ]
        writes.append((Table.WORKSPACES, id.encode(), None))
        record_copies.remove(ctx.home, [id])
        if isinstance(copy, Workspace):
            mounting.unmount(copy.path, even_if_busy=True)
    for each in workspaces.values():
        if each.trashed is None and each.parent not in {*roots, *workspaces}:
            each = replace(each, parent=each.root)
            lines.append(f"{each.name} is now a child of the root")
        writes.append((Table.WORKSPACES, each.id.encode(), msgspec.msgpack.encode(each)))
    store.commit(writes)
    return lines


async def _mend_workspace(ctx: Context, workspace: Workspace, mender: _Mender) -> list[str]:
    name, lost = workspace.name, list[bytes]()
    if workspace.trashed is None:
        await ctx.supervisor.stop(workspace, even_if_busy=True)
    lines = await trio.to_thread.run_sync(_mend_journal, ctx, workspace, mender, lost)
    if workspace.trashed is None:
        with suppress(Damaged):
            workspace = await capture_workspace(ctx, workspace.id, logged=False)

    def mend() -> Workspace:
        empty = ctx.trees.put(workspace.tree, {})
        base = mender.mended(workspace.base, None, []) or empty
        tree = (
            ctx.trees.edit(workspace.tree, {p: ctx.trees.find(base, p) for p in lost})
            if lost
            else workspace.tree
        )
        tree = mender.mended(tree, base, lost) or empty
        inherited, unrestored = (
            each and mender.mended(each, base, []) for each in (workspace.inherited, workspace.unrestored)
        )
        return replace(
            workspace, base=base, tree=tree, inherited=inherited, unrestored=unrestored, trial=None
        )

    await ctx.lineage.save(await trio.to_thread.run_sync(mend))
    if lost:
        lines.append(
            f"{name} has lost its own version of {listed(sorted(lost))}; it has the inherited one, "
            f"if any, and `cowfs log {name}` and `cowfs restore` may have a later one"
        )
    return lines or [f"{name} is whole again; `cowfs rebase {name}` brings back what it had from its parent"]


def _mend_journal(ctx: Context, workspace: Workspace, mender: _Mender, lost: list[bytes]) -> list[str]:
    """End the journal where it can no longer be replayed, and take out the files whose bytes are gone."""
    lines, cut_to_nothing = [], False
    while True:
        try:
            overlay = Overlay(
                ctx.home, ctx.contents, workspace.id, replace(workspace.tree), workspace.segment
            )
            break
        except DamagedJournal as damage:
            _cut(ctx.home.workspace(workspace.id), damage.segment, damage.at)
        except Damaged:
            if cut_to_nothing:
                raise
            _cut(ctx.home.workspace(workspace.id), workspace.segment, 0)
            cut_to_nothing = True
        lines = [
            f"{workspace.name} is back to where its journal is damaged; later writes are only in the copy"
        ]
    with closing(overlay.journal):
        for node in [node for node in overlay.nodes.by_id.values() if node.dirty and not node.entry.is_dir]:
            for directory, name in list(node.links) if mender.verdicts.on_content(node.entry.content) else ():
                lost.append(join(overlay.nodes.path(directory) or b"", name))
                overlay.remove(directory, name, node.entry.ctime)
    return lines


def _cut(directory: str, segment: int, at: int) -> None:
    """By replacing files, since the copy that was set aside shares them."""
    path = Path(directory, segment_file(segment))
    if path.exists():
        with open(path, "rb") as file:
            Path(f"{path}.new").write_bytes(file.read(at))
        os.rename(f"{path}.new", path)
    for name in os.listdir(directory):
        if name == SYNCED_FILE or (segment_of(name) or 0) > segment:
            os.unlink(f"{directory}/{name}")


async def _drop_history(ctx: Context, mender: _Mender) -> list[str]:
    """Drop each generation, operation and plan that needs something damaged, and what names one."""

    def find() -> list[tuple[Table, bytes]]:
        doomed = []
        kinds: dict[Table, type] = {
            Table.GENERATIONS: Generation,
            Table.OPERATIONS: Operation,
            Table.PLANS: Pending,
        }
        for table, kind in kinds.items():
            for key, data in list(ctx.store.items(table)):
                if not all(map(mender.is_whole, entries_in(msgspec.msgpack.decode(data, type=kind)))):
                    doomed.append((table, key))
        ids = {key.decode() for table, key in doomed if table is Table.GENERATIONS}
        events = ((key, msgspec.msgpack.decode(data, type=Event)) for key, data in ctx.store.items(Table.LOG))
        doomed += [(Table.LOG, key) for key, event in events if event.generation in ids]
        runs = (each.run for each in Runs.stored(ctx.store))
        for digest in ctx.store.sizes():
            mender.verdicts.on_object(digest)
        return doomed + [(Table.RUNS, run.id.encode()) for run in runs if ids & {run.before, run.after}]

    doomed = await trio.to_thread.run_sync(find)
    await ctx.lineage.save(writes=[(table, key, None) for table, key in doomed])
    for table, key in doomed:
        if table is Table.RUNS:
            ctx.runs.forget(key.decode())
    for place in ctx.lineage.places():
        # It can no longer be aborted, and the markers say what is left to do.
        if place.unresolved and not ctx.history.find_operation(place, place.unresolved.operation):
            await ctx.lineage.save(replace(place, unresolved=None))
    count = sum(table in (Table.GENERATIONS, Table.OPERATIONS) for table, _ in doomed)
    return (
        [f"{count:,} generations and operations needed what is damaged, and are only in the copy"]
        if count
        else []
    )
