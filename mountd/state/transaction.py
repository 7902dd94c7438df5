"""The transaction, through which every record is changed."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from cowfs.errors import CowfsError
from cowfs.home import Home
from cowfs.protocol import wire
from cowfs.protocol.results import Event, EventKind
from cowfs.store.store import Store, Table, Write
from mountd.state import record_copies
from mountd.state.calls import current_call, in_thread
from mountd.state.feed import Feed
from mountd.state.history import generation_of
from mountd.state.lineage import Lineage
from mountd.state.records import Answer, Heads, Operation, Place, Root, RunRecord, Workspace, name_of, new_id
from mountd.state.runs import Runs
from mountd.state.sessions import Sessions
from mountd.state.tables import (
    ANSWERS,
    GENERATIONS,
    LOG,
    OPERATIONS,
    ROOTS,
    RUNS,
    SESSIONS,
    WORKSPACES,
    Key,
    Records,
)

T = TypeVar("T")


@dataclass
class Transactions:
    """Begins transactions, and knows what must follow their commits: memory and the watchers' feed."""

    home: Home
    store: Store
    lineage: Lineage
    runs: Runs
    sessions: Sessions
    feed: Feed

    def begin(self, *places: Place) -> "Transaction":
        """Open a transaction that saves those places. One that is never committed has no effect."""
        change = Transaction(self)
        change.save(*places)
        return change

    async def save(self, *places: Place, even_if_full: bool = False) -> None:
        await self.begin(*places).commit(even_if_full=even_if_full)


class Transaction:
    """Records that are committed together or not at all. Memory and watchers follow after the commit."""

    def __init__(self, to: Transactions) -> None:
        self._to = to
        self._records: dict[Key, Any] = {}
        self._kept: list[Write] = []
        self._notices: list[Callable[[], None]] = []

    def put(self, records: Records[T], key: str, value: T | None) -> None:
        """Set any record, or delete it with a value of None."""
        self._records[records, key] = value

    def save(self, *places: Place) -> None:
        for place in places:
            self._records[ROOTS if isinstance(place, Root) else WORKSPACES, place.id] = place

    def generation(self, place: Place, heads: Heads | None = None) -> str:
        """Store the tree of `place` as a generation, and return its id. `heads` are a root's commits."""
        id, generation = generation_of(place, heads)
        self.put(GENERATIONS, id, generation)
        return id

    def log(
        self,
        place: Place,
        kind: EventKind,
        operation: str | None = None,
        message: str = "",
        *,
        generation: str | None = None,
        automatic: bool = False,
    ) -> str:
        """Add an event to the log of `place`, and return its generation: by default, the place's tree."""
        now, generation = time.time_ns(), generation or self.generation(place)
        event = Event(kind, now / 1e9, generation, operation, message, automatic)
        self.put(LOG, f"{place.root}/{place.id}/{now:020}{new_id()}", event)
        if not (isinstance(place, Workspace) and place.is_scaffolding):
            name = message if kind == "discard" else name_of(place)
            self._notify(place.root, kind, name, generation=generation, operation=operation, message=message)
        return generation

    def record(self, place: Place, operation: Operation) -> None:
        """Store an operation that happened under the root of `place`."""
        self.put(OPERATIONS, f"{place.root}/{operation.id}", operation)

    def mark_undone(self, place: Place, operation: Operation) -> None:
        self.record(place, replace(operation, undone=time.time()))

    def run(self, record: RunRecord) -> None:
        self.put(RUNS, (run := record.run).id, record)
        if not (record.cancelled and run.state == "running"):
            root = self._to.lineage.even_if_trashed(record.workspace).root
            self._notify(root, "run", run.name, run=run.id, message=run.state)

    def keep(self, kept: Iterable[Write]) -> None:
        """Add the records of files that were kept."""
        self._kept += kept

    def answer(self, result: object, place: str) -> None:
        """Store the reply to the present request, so that a retry after a crash does not run it again."""
        if call := current_call():
            framed = wire.frame_error(result) if isinstance(result, CowfsError) else wire.frame_result(result)
            self.put(ANSWERS, call.id, Answer(framed, place, time.time()))

    async def commit(self, *, even_if_full: bool = False, announce: bool = True) -> None:
        """Write the records, and make every object that was put in the store so far durable.

        `even_if_full` may use the disk's reserve, and leaves those objects out: no record may need one.
        """
        await in_thread(self._write, even_if_full)
        logged, self._notices = self._notices, []
        for (records, key), value in self._records.items():
            if records in (ROOTS, WORKSPACES):
                self._notify_of_state(self._to.lineage.if_there(key), value)
                self._to.lineage.update(key, value)
            elif records is RUNS:
                self._to.runs.update(key, value)
            elif records is SESSIONS:
                self._to.sessions.update(key, value)
        self._notices += logged
        if announce:
            self.announce()

    def announce(self) -> None:
        """Tell watchers of the commit. The commit does so itself, unless it is told not to."""
        for tell in self._notices:
            tell()

    def _write(self, even_if_full: bool) -> None:
        home, store, changes = self._to.home, self._to.store, self._records.items()
        places = {id: place for (records, id), place in changes if records in (ROOTS, WORKSPACES)}
        writes = [records.encode(key, value) for (records, key), value in changes] + self._kept
        # Providers read only the paths of roots.
        writes += [(Table.ROOT_PATHS, id.encode(), r and r.path) for (of, id), r in changes if of is ROOTS]
        record_copies.remove(home, [id for id, place in places.items() if place is None])
        (store.commit_anyway if even_if_full else store.commit)(writes)
        for place in filter(None, places.values()):
            record_copies.write(home, place)

    def _notify_of_state(self, old: Place | None, new: Place | None) -> None:
        if isinstance(old, Workspace) and isinstance(new, Workspace) and old.mounted != new.mounted:
            self._notify(new.root, "mount" if new.mounted else "unmount", new.name)
        if old and new and bool(old.unresolved) != bool(new.unresolved):
            self._notify(new.root, "conflicted" if new.unresolved else "resolved", name_of(new))

    def _notify(self, root: str, kind: str, name: str | None, **details: str | None) -> None:
        self._notices.append(partial(self._to.feed.add, root, kind, name, **details))
