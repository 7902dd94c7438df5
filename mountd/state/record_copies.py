"""A second copy of each root's and workspace's record, as a file.

It tells a record that has gone missing from one that gc has removed, and lets a repair bring it back.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from cowfs.home import Home
from cowfs.store.seals import seal, unseal
from cowfs.system.linux import make_durable, opened, write_all
from mountd.state.records import Place, Root, Workspace


def write(home: Home, place: Place) -> None:
    """Write the copy of a durable record. It is not synced, and a full disk does without it."""
    data = seal(place.id.encode(), msgspec.msgpack.encode((isinstance(place, Root), place)))
    with suppress(OSError), opened(f"{home.records}/{place.id}", os.O_WRONLY | os.O_CREAT) as fd:
        write_all(fd, data, 0)
        os.ftruncate(fd, len(data))


def read(home: Home, id: str) -> Place | None:
    """The copy of a record, or None if it is missing or damaged."""
    with suppress(OSError):
        if data := unseal(id.encode(), Path(home.records, id).read_bytes()):
            is_root, record = msgspec.msgpack.decode(data, type=tuple[bool, msgspec.Raw])
            return (
                msgspec.msgpack.decode(record, type=Root)
                if is_root
                else msgspec.msgpack.decode(record, type=Workspace)
            )
    return None


def ids(home: Home) -> set[str]:
    return set(os.listdir(home.records)) if os.path.isdir(home.records) else set()


def remove(home: Home, doomed: Iterable[str]) -> None:
    """Durably remove the copies of records that are about to be deleted."""
    if doomed := [id for id in doomed if os.path.exists(f"{home.records}/{id}")]:
        for id in doomed:
            os.unlink(f"{home.records}/{id}")
        make_durable(home.records)
