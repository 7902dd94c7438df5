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

_MIN_PREFIX, _MAX_PREFIX = 6, 65


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def generation(self, place: Place, tree: Entry, heads: dict[bytes, bytes | None] | None = None) -> str:
        """The id of that state, which the next commit stores. A root is its own base, on its `heads`."""
        id, data = self._encoded(place, tree, heads)
        self._store.defer(Table.GENERATIONS, id.encode(), data)
        return id

    def stored_generation(self, workspace: Workspace) -> tuple[str, Write]:
        """The id of a workspace's last capture, and the record to commit with whatever names it."""
        id, data = self._encoded(workspace, workspace.tree, None)
        return id, (Table.GENERATIONS, id.encode(), data)

    def _encoded(
        self, place: Place, tree: Entry, heads: dict[bytes, bytes | None] | None
    ) -> tuple[str, bytes]:
        base = tree if isinstance(place, Root) else place.base
        if isinstance(place, Workspace):
            heads = {record.prefix: record.base.commit for record in place.repositories}
        data = msgspec.msgpack.encode(Generation(tree, base, place.id, place.layout, heads or {}, place.root))
        return blake3(data).hexdigest(), data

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
        prefix = text.strip().lower().encode(errors="replace")[:_MAX_PREFIX]
        records = self._store.records(Table.GENERATIONS, prefix) if len(prefix) >= _MIN_PREFIX else []
        decoded = (msgspec.msgpack.decode(data, type=Generation) for data in records)
        found = [generation for generation in decoded if generation.root == place.root]
        if found[1:]:
            raise Refused(f"'{show(text)}' names several generations", "give more of its characters")
        return found[0] if found else None

    def operation(self, place: Place, operation: Operation) -> Write:
        return Table.OPERATIONS, f"{place.root}/{operation.id}".encode(), msgspec.msgpack.encode(operation)

    def find_operation(self, place: Place, id: str) -> Operation | None:
        data = self._store.record(Table.OPERATIONS, f"{place.root}/{id[:64]}".encode())
        return msgspec.msgpack.decode(data, type=Operation) if data else None

    def last_operation(self, place: Place, is_there: Callable[[str], object]) -> Operation | None:
        """The last one in its root that someone asked for, that is not undone, and whose target is there."""
        asked = (each for each in self.operations(place) if not each.undone and not each.automatic)
        return max(
            (each for each in asked if is_there(each.target)), key=lambda each: each.started, default=None
        )

    def discard_undone(self, workspace: Workspace) -> list[Write]:
        """For a workspace that comes back from the trash by other means than `undo`."""
        return [
            self.operation(workspace, replace(each, undone=time.time()))
            for each in self.operations(workspace)
            if each.kind == "discard" and not each.undone and workspace.id in each.workspaces
        ]

    def operations(self, place: Place) -> list[Operation]:
        """Those of its whole root."""
        records = self._store.records(Table.OPERATIONS, f"{place.root}/".encode())
        return [msgspec.msgpack.decode(data, type=Operation) for data in records]

    def _read(self, prefix: str) -> list[Event]:
        return [
            msgspec.msgpack.decode(data, type=Event)
            for data in self._store.records(Table.LOG, prefix.encode())
        ]
