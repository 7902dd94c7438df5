"""The kinds of record in a journal."""

from msgspec import Struct

from cowfs.tree.entry import Entry


class _Record(Struct, array_like=True, gc=False):
    path: bytes
    time: int


class Create(_Record, tag=0):
    name: bytes
    entry: Entry


class Remove(_Record, tag=1):
    name: bytes


class Rename(_Record, tag=2):
    name: bytes
    new_parent: bytes
    new_name: bytes
    exchange: bool


class Link(_Record, tag=3):
    new_parent: bytes
    new_name: bytes
    link: int


class Write(_Record, tag=4):
    offset: int
    size: int
    # The scratch file that has the bytes at the same offset, or None if they follow this record.
    file: str | None


class Truncate(_Record, tag=5):
    size: int


class SetAttributes(_Record, tag=6):
    mode: int
    uid: int
    gid: int
    atime: int
    mtime: int


class SetXattr(_Record, tag=7):
    name: bytes
    value: bytes | None


class Keep(_Record, tag=8):
    file: str
    size: int


class End(Struct, array_like=True, tag=9):
    """The last record of a segment. Without it, no later segment counts."""


Record = Create | Remove | Rename | Link | Write | Truncate | SetAttributes | SetXattr | Keep
