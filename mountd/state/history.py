"""Reading the log, generations, operations and unfinished plans."""

import msgspec
from blake3 import blake3

from cowfs.errors import Refused
from cowfs.paths import show
from cowfs.protocol.results import Event
from cowfs.store.store import Store, Table
from cowfs.tree.entry import Generation
from mountd.state.records import Heads, Operation, Place, Root, Workspace
from mountd.state.tables import GENERATIONS, LOG, OPERATIONS

_MIN_PREFIX, _MAX_PREFIX = 6, 65


def generation_of(place: Place, heads: Heads | None = None) -> tuple[str, Generation]:
    """The tree of `place` as a generation, with its id. A root is its own base, and stands on `heads`."""
    assert place.tree
    base = place.tree if isinstance(place, Root) else place.base
    if isinstance(place, Workspace):
        heads = {record.prefix: record.base.commit for record in place.repositories}
    generation = Generation(place.tree, base, place.id, place.layout, heads or {}, place.root)
    return blake3(msgspec.msgpack.encode(generation)).hexdigest(), generation


def was_asked_for(event: Event) -> bool:
    """Whether an event is a `fork` or `capture`, whose generation lasts as long as its place."""
    return event.kind == "fork" or (event.kind == "capture" and not event.automatic)


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def events(self, place: Place) -> list[Event]:
        """The log of a place, newest first."""
        return list(LOG.all(self._store, f"{place.root}/{place.id}/").values())[::-1]

    def find(self, place: Place, text: str) -> Generation | None:
        """The generation under the root of `place` whose id starts with `text`."""
        prefix = text.strip().lower()[:_MAX_PREFIX]
        candidates = GENERATIONS.all(self._store, prefix).values() if len(prefix) >= _MIN_PREFIX else ()
        found = [generation for generation in candidates if generation.root == place.root]
        if found[1:]:
            raise Refused(f"'{show(text)}' names several generations", "give more of its characters")
        return found[0] if found else None

    def operations(self, place: Place) -> list[Operation]:
        """Every operation under the root of `place`."""
        return list(OPERATIONS.all(self._store, f"{place.root}/").values())

    def find_operation(self, place: Place, id: str) -> Operation | None:
        return OPERATIONS.get(self._store, f"{place.root}/{id[:64]}")

    def discards_of(self, workspace: Workspace) -> list[Operation]:
        """The discards that took a workspace to the trash, and have not been undone."""
        discards = (each for each in self.operations(workspace) if each.kind == "discard")
        return [each for each in discards if not each.undone and workspace.id in each.workspaces]

    def has_a_plan(self, id: str) -> bool:
        """Whether a plan for that place was decided and is not finished."""
        return self._store.has(Table.PLANS, id.encode())
