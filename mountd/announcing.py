"""What a commit tells those who watch."""

from collections.abc import Callable, Iterable

import msgspec

from cowfs.protocol.results import Event
from cowfs.store.store import Table, Write
from mountd.feed import Feed
from mountd.records import Place, Workspace
from mountd.runs import Recorded


def announce(feed: Feed, writes: Iterable[Write], find: Callable[[str], Place]) -> None:
    for table, key, value in writes:
        if value and table is Table.LOG:
            event, place = msgspec.msgpack.decode(value, type=Event), find(key.decode().split("/")[1])
            name = (
                event.message
                if event.kind == "discard"
                else place.name
                if isinstance(place, Workspace)
                else None
            )
            details = {"generation": event.generation, "operation": event.operation, "message": event.message}
            if not (isinstance(place, Workspace) and place.is_scaffolding):
                feed.add(place.root, event.kind, name, **details)
        elif value and table is Table.RUNS:
            recorded = msgspec.msgpack.decode(value, type=Recorded)
            run = recorded.run
            if not (recorded.cancelled and run.state == "running"):
                feed.add(find(recorded.workspace).root, "run", run.name, run=run.id, message=run.state)
