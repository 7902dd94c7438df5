"""The log of generations and operations."""

import time

import msgspec

from cowfs.errors import Refused
from cowfs.paths import show
from cowfs.protocol.results import Event, EventKind
from cowfs.store.store import Store, Table, Write
from cowfs.tree.entry import Entry, Generation
from mountd.records import Logged, Place, Root, new_id

_MIN_PREFIX = 6


def _root(place: Place) -> str:
    return place.id if isinstance(place, Root) else place.root


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def generation(self, place: Place, tree: Entry) -> str:
        """A root is its own base."""
        base = tree if isinstance(place, Root) else place.base
        return self._store.put(msgspec.msgpack.encode(Generation(tree, base))).hex()

    def event(
        self, place: Place, kind: EventKind, generation: str, operation: str | None = None, message: str = ""
    ) -> Write:
        now = time.time_ns()
        event = Event(kind, now / 1e9, generation, operation, message)
        key = f"{_root(place)}/{place.id}/{now:020}{new_id()}"
        return Table.LOG, key.encode(), msgspec.msgpack.encode(Logged(place.id, event))

    def events(self, place: Place) -> list[Event]:
        return [logged.event for logged in reversed(self._read(f"{_root(place)}/{place.id}/"))]

    def resolve(self, place: Place, text: str) -> tuple[Generation, bool]:
        """The generation of this root that starts with `text`, and whether it is a state of `place`."""
        prefix = text.strip().lower()
        logged = self._read(f"{_root(place)}/") if len(prefix) >= _MIN_PREFIX else []
        matches = [each for each in logged if each.event.generation.startswith(prefix)]
        ids = {each.event.generation for each in matches}
        if len(ids) != 1:
            raise Refused(
                f"'{show(text[:80])}' names {'several generations' if ids else 'no generation'} of this root",
                f"copy {_MIN_PREFIX} or more characters of one from `cowfs log`",
            )
        generation = msgspec.msgpack.decode(self._store.get(bytes.fromhex(ids.pop())), type=Generation)
        # A parent's log also names the last generations of its discarded children.
        return generation, any(
            each.place == place.id and each.event.kind not in ("discard", "recovery") for each in matches
        )

    def _read(self, prefix: str) -> list[Logged]:
        return [
            msgspec.msgpack.decode(data, type=Logged)
            for data in self._store.records(Table.LOG, prefix.encode())
        ]
