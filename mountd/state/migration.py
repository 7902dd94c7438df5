"""Bringing a store of format 1 to format 2. It can be cut short and run again.

Format 2 ends each record with a checksum, stores generations as records, has a second copy of each root's
and workspace's record, and notes where the state directory is.
"""

import os
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from cowfs.errors import Damaged
from cowfs.home import Home
from cowfs.protocol.results import Event
from cowfs.store.store import Store, Write
from cowfs.system.linux import make_durable
from cowfs.tree.entry import Generation
from mountd.state import record_copies
from mountd.state.location import note_location
from mountd.state.records import Pending, Root, RunRecord, Workspace
from mountd.state.tables import (
    ANSWERS,
    GENERATIONS,
    LOG,
    OPERATIONS,
    PLANS,
    ROOTS,
    RUNS,
    SESSIONS,
    WORKSPACES,
    Records,
)

_TABLES: tuple[Records[Any], ...] = (ROOTS, WORKSPACES, PLANS, OPERATIONS, LOG, ANSWERS, RUNS, SESSIONS)


def migrate(home: Home, store: Store) -> None:
    writes: list[Write] = []
    records: list[object] = []
    for table, kind in _TABLES:
        records += [msgspec.msgpack.decode(data, type=kind) for _, data in store.items(table)]
        # One that cannot be decoded gets no checksum, and so stays damaged.
        for key, data in store.damaged(table):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                records.append(msgspec.msgpack.decode(data, type=kind))
                writes.append((table, key, data))
    places = {each.id: each for each in records if isinstance(each, Root | Workspace)}
    for id in {id for record in records for id in _generations_named_by(record)}:
        with suppress(Damaged):
            generation = msgspec.msgpack.decode(store.get(bytes.fromhex(id)), type=Generation)
            root = places[generation.place].root if generation.place in places else ""
            writes.append(GENERATIONS.encode(id, replace(generation, root=root)))
    store.commit(writes)
    for place in places.values():
        record_copies.write(home, place)
    make_durable(home.records, list(places))
    note_location(home, _written_at(list(places.values())) or home.path)
    store.mark_migrated()


def _generations_named_by(record: object) -> list[str]:
    if isinstance(record, RunRecord):
        return list(filter(None, (record.run.before, record.run.after)))
    return [record.generation] if isinstance(record, Event | Pending) else []


def _written_at(places: list[Root | Workspace]) -> str | None:
    """Where the state directory was when its private repositories were made."""
    for workspace in (each for each in places if isinstance(each, Workspace)):
        for record in workspace.repositories:
            return os.fsdecode(record.git_dir).rpartition(f"/workspaces/{workspace.id}/")[0]
    return None
