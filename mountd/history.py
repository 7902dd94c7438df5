"""The log of generations and operations."""

import time
from collections.abc import Callable

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.paths import show
from cowfs.protocol.results import Event, EventKind
from cowfs.store.store import Store, Table, Write
from cowfs.tree.entry import Entry, Generation
from mountd.records import Operation, Place, Root, Workspace, new_id

_MIN_PREFIX = 6


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def generation(self, place: Place, tree: Entry, heads: dict[bytes, bytes | None] | None = None) -> str:
        """A root is its own base, and stands on its `heads`."""
        return self._store.put(self._encoded(place, tree, heads)).hex()

    def stored_generation(self, workspace: Workspace) -> tuple[str, Write]:
        """Its last one, for a commit that takes no waiting object along."""
        data = self._encoded(workspace, workspace.tree, None)
        return blake3(data).hexdigest(), (Table.OBJECTS, blake3(data).digest(), data)

    def _encoded(self, place: Place, tree: Entry, heads: dict[bytes, bytes | None] | None) -> bytes:
        base = tree if isinstance(place, Root) else place.base
        if isinstance(place, Workspace):
            heads = {record.prefix: record.base.commit for record in place.repositories}
        return msgspec.msgpack.encode(Generation(tree, base, place.id, place.layout, heads or {}))

    def event(
        self,
        place: Place,
        kind: EventKind,
        generation: str,
        operation: str | None = None,
        message: str = "",
        *,
        automatic: bool = False,
    ) -> Write:
        now = time.time_ns()
        event = Event(kind, now / 1e9, generation, operation, message, automatic)
        key = f"{place.root}/{place.id}/{now:020}{new_id()}"
        return Table.LOG, key.encode(), msgspec.msgpack.encode(event)

    def events(self, place: Place) -> list[Event]:
        return self._read(f"{place.root}/{place.id}/")[::-1]

    def find(self, place: Place, text: str) -> Generation | None:
        """The generation of this root that starts with `text`."""
        prefix = text.strip().lower()
        events = self._read(f"{place.root}/") if len(prefix) >= _MIN_PREFIX else []
        ids = {event.generation for event in events if event.generation.startswith(prefix)}
        if len(ids) > 1:
            raise Refused(f"'{show(text)}' names several generations", "give more of its characters")
        return (
            msgspec.msgpack.decode(self._store.get(bytes.fromhex(ids.pop())), type=Generation)
            if ids
            else None
        )

    def operation(self, place: Place, operation: Operation) -> Write:
        return Table.OPERATIONS, f"{place.root}/{operation.id}".encode(), msgspec.msgpack.encode(operation)

    def find_operation(self, place: Place, id: str) -> Operation | None:
        data = self._store.record(Table.OPERATIONS, f"{place.root}/{id[:64]}".encode())
        return msgspec.msgpack.decode(data, type=Operation) if data else None

    def last_operation(self, place: Place, is_there: Callable[[str], object]) -> Operation | None:
        """The last one in its root that someone asked for, that is not undone, and whose target is there."""
        asked = (each for each in self._operations(place) if not each.undone and not each.automatic)
        return max(
            (each for each in asked if is_there(each.target)), key=lambda each: each.started, default=None
        )

    def discard_undone(self, workspace: Workspace) -> list[Write]:
        """For a workspace that comes back from the trash by other means than `undo`."""
        return [
            self.operation(workspace, replace(each, undone=time.time()))
            for each in self._operations(workspace)
            if each.kind == "discard" and not each.undone and workspace.id in each.workspaces
        ]

    def _operations(self, place: Place) -> list[Operation]:
        records = self._store.records(Table.OPERATIONS, f"{place.root}/".encode())
        return [msgspec.msgpack.decode(data, type=Operation) for data in records]

    def _read(self, prefix: str) -> list[Event]:
        return [
            msgspec.msgpack.decode(data, type=Event)
            for data in self._store.records(Table.LOG, prefix.encode())
        ]
