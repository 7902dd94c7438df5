"""Everything that the records, the roots' readers and the live overlays refer to."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import trio
from msgspec.structs import astuple, replace

from cowfs.errors import Damaged, Fault
from cowfs.fuse import liveness
from cowfs.overlay.overlay import Overlay
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Event
from cowfs.store.store import Table
from cowfs.tree.entry import Content, Entry, Generation, InRoot, Stored, Written
from cowfs.tree.trees import decode_tree
from mountd.context import Context
from mountd.records import Operation, Pending, Root, Workspace
from mountd.runs import Runs

_RECORDS = {Table.ROOTS: Root, Table.WORKSPACES: Workspace, Table.OPERATIONS: Operation, Table.PLANS: Pending}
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
        self.scratch: set[str] = set()
        # By what refers to it: what cannot be read, and so may refer to anything.
        self.damage: list[tuple[str, Damaged]] = []

    def of_records(self, gone: Callable[[Table, bytes], bool] = lambda table, key: False) -> None:
        """Blocks."""
        store = self._ctx.store
        for table, kind in _RECORDS.items():
            for key, data in list(store.items(table)):
                if not gone(table, key):
                    record = self._decoded(table, key, data, kind)
                    self._entries(_owner(record, key), _entries_in(record))
                    if isinstance(record, Pending):
                        self._generation(_owner(record, key), record.generation)
        for key, data in list(store.items(Table.LOG)):
            if not gone(Table.LOG, key) and isinstance(
                event := self._decoded(Table.LOG, key, data, Event), Event
            ):
                self._generation(f"the generation {event.generation[:12]}", event.generation)
        for run in (each.run for each in Runs.stored(store)):
            for generation in filter(
                None, () if gone(Table.RUNS, run.id.encode()) else (run.before, run.after)
            ):
                self._generation(f"the run {run.id}", generation)
        for id, tree in self._ctx.roots.trees().items():
            if not gone(Table.ROOTS, id.encode()):
                self._entries(f"the root {id}", iter([tree]))

    def of_live(self, workspace: Workspace, live: Live) -> None:
        self.scratch |= live.files
        for entry in live.entries:
            if entry.is_dir:
                self._entries(workspace.name, iter([entry]))
            else:
                self._content(entry.content)

    def _decoded(self, table: Table, key: bytes, data: bytes, kind: type) -> object:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self.damage.append((table.value.decode(), Damaged(f"the record {key!r} is damaged: {error}")))
            return None

    def _generation(self, owner: str, id: str) -> None:
        if (data := self._open(owner, bytes.fromhex(id))) is not None:
            self._entries(owner, _entries_in(msgspec.msgpack.decode(data, type=Generation)))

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
            self.scratch.update(file for _, _, file, _ in content.extents)
            content = content.lower
        if type(content) is Stored:
            self.objects.add(content.digest)
        elif type(content) is InRoot and not content.blob:
            self.kept.add(content.kept_key)


def _owner(record: object, key: bytes) -> str:
    return record.name if isinstance(record, Workspace) else f"{type(record).__name__.lower()} {key.decode()}"


def _entries_in(value: object) -> Iterator[Entry]:
    if isinstance(value, Entry):
        yield value
    elif isinstance(value, msgspec.Struct | list | tuple | dict):
        parts = astuple(value) if isinstance(value, msgspec.Struct) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _entries_in(part)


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
    return live._replace(files=every_file) if liveness.holder(ctx.home, workspace.id) else live


def replayed_references(ctx: Context, workspace: Workspace) -> Live:
    overlay = Overlay(ctx.home, ctx.contents, workspace.id, replace(workspace.tree), workspace.segment)
    return Live(*overlay.references())
