"""Everything that the records, the roots' readers and the live overlays refer to."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import astuple, replace

from cowfs.errors import Damaged, Fault
from cowfs.fuse import liveness
from cowfs.overlay.needs import Needs, need, need_whole
from cowfs.overlay.overlay import Overlay
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Event
from cowfs.store.store import Table, damaged_record
from cowfs.tree.entry import Content, Entry, Generation, InRoot, Stored, Written, object_of
from cowfs.tree.trees import decode_tree
from mountd.context import Context
from mountd.records import Operation, Pending, Root, Workspace
from mountd.runs import Runs

RECORDS: dict[Table, type] = {
    Table.ROOTS: Root,
    Table.WORKSPACES: Workspace,
    Table.OPERATIONS: Operation,
    Table.PLANS: Pending,
}
_ANSWER_TIMEOUT = 5


class Live(NamedTuple):
    """What one overlay holds beyond its last generation."""

    entries: list[Entry]
    files: set[str]


class References:
    """Trees never change, so asking again costs only what is new."""

    def __init__(self, ctx: Context, on_file: Callable[[str, bytes, Entry], None] | None = None) -> None:
        self._ctx = ctx
        self._on_file = on_file
        self._opened: set[bytes] = set()
        self.objects: set[bytes] = set()
        self.kept: set[bytes] = set()
        self.scratch: Needs = {}
        self.generations: set[bytes] = set()
        # By what refers to it: what cannot be read, and so may refer to anything.
        self.damage: list[tuple[str, Damaged]] = []

    def of_records(self, gone: Callable[[Table, bytes], bool] = lambda table, key: False) -> None:
        """Blocks."""
        store = self._ctx.store
        # What a damaged operation or event referred to is history that nothing can reach any more.
        for table in (Table.WORKSPACES, Table.PLANS):
            self.damage += [
                ("a workspace", Damaged(damaged_record(table, key))) for key, _ in store.damaged(table)
            ]
        for table, kind in RECORDS.items():
            for key, data in list(store.items(table)):
                if not gone(table, key):
                    record: object = msgspec.msgpack.decode(data, type=kind)
                    self._entries(_owner(record, key), entries_in(record))
                    if isinstance(record, Pending):
                        self._generation(_owner(record, key), record.generation)
        for key, data in list(store.items(Table.LOG)):
            if not gone(Table.LOG, key):
                id = msgspec.msgpack.decode(data, type=Event).generation
                self._generation(f"the generation {id[:12]}", id)
        for run in (each.run for each in Runs.stored(store)):
            for generation in filter(
                None, () if gone(Table.RUNS, run.id.encode()) else (run.before, run.after)
            ):
                self._generation(f"the run {run.id}", generation)
        for id, tree in self._ctx.roots.trees().items():
            if not gone(Table.ROOTS, id.encode()):
                self._entries(f"the root {id}", iter([tree]))

    def of_live(self, workspace: Workspace, live: Live) -> None:
        need_whole(self.scratch, live.files)
        for entry in live.entries:
            if entry.is_dir:
                self._entries(workspace.name, iter([entry]))
            else:
                self._content(entry.content)

    def _generation(self, owner: str, id: str) -> None:
        self.generations.add(key := id.encode())
        # Each time, since a generation that was thinned can be stored whole again.
        for data in self._ctx.store.records(Table.GENERATIONS, key):
            self._entries(owner, entries_in(msgspec.msgpack.decode(data, type=Generation)))

    def _open(self, owner: str, digest: bytes) -> bytes | None:
        if digest in self._opened:
            return None
        self._opened.add(digest)
        self.objects.add(digest)
        try:
            return self._ctx.store.get(digest)
        except Damaged as error:
            self.damage.append((owner, error))
            return None

    def _entries(self, owner: str, entries: Iterator[Entry]) -> None:
        stack = [(b"", entry) for entry in entries]
        while stack:
            path, entry = stack.pop()
            content = entry.content
            if type(content) is Stored and entry.is_dir:
                if data := self._open(owner, content.digest):
                    stack += [(path + b"/" + name, child) for name, child in decode_tree(data).items()]
                continue
            self._content(content)
            if self._on_file:
                self._on_file(owner, path[1:], entry)

    def _content(self, content: Content) -> None:
        if type(content) is Written:
            need(self.scratch, content)
            self.objects.update(filter(None, (object_of(name) for _, _, name, _ in content.extents)))
            content = content.lower
        if type(content) is Stored:
            self.objects.add(content.digest)
        elif type(content) is InRoot and not content.blob:
            self.kept.add(content.kept_key)


def _owner(record: object, key: bytes) -> str:
    return record.name if isinstance(record, Workspace) else f"{type(record).__name__.lower()} {key.decode()}"


def entries_in(value: object) -> Iterator[Entry]:
    """Every entry that a record holds, however deep."""
    if isinstance(value, Entry):
        yield value
    elif isinstance(value, msgspec.Struct | list | tuple | dict):
        parts = astuple(value) if isinstance(value, msgspec.Struct) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from entries_in(part)


async def live_references(ctx: Context, workspace: Workspace, *, hangs: bool) -> Live:
    """From its provider; from its journal if there is none that answers."""
    if not hangs and (provider := ctx.supervisor.running(workspace)):
        with trio.move_on_after(_ANSWER_TIMEOUT):
            try:
                return Live(*await provider.call(calls.ListReferences(), tuple[list[Entry], set[str]]))
            except Fault:
                pass
    every_file = {f"{workspace.id}/{name}" for name in os.listdir(ctx.home.workspace(workspace.id))}
    try:
        live = await trio.to_thread.run_sync(replayed_references, ctx, workspace)
    except Damaged:
        # Whatever a merge brought in is in that operation's record.
        return Live([], every_file)
    # One that is only slow may be filling a file that no record names yet.
    return live._replace(files=every_file) if liveness.provider_pid(ctx.home, workspace.id) else live


def replayed_references(ctx: Context, workspace: Workspace) -> Live:
    overlay = Overlay(ctx.home, ctx.contents, workspace.id, replace(workspace.tree), workspace.segment)
    return Live(*overlay.references())
