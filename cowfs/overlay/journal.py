"""The append-only record of what a workspace did since its last generation.

A record is its head's length, its data's length and a CRC-32 of both parts, then the head
(msgpack), then the data. Small writes travel as that data, and are read back from here.
"""

import logging
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from zlib import crc32

import msgspec
from msgspec import Struct

from cowfs.linux import write_all
from cowfs.overlay.scratch import Scratch
from cowfs.tree.entry import Entry

log = logging.getLogger(__name__)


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


Record = Create | Remove | Rename | Link | Write | Truncate | SetAttributes | SetXattr | Keep

_HEADER = struct.Struct("<III")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def segment_file(segment: int) -> str:
    return f"journal-{segment}"


class Journal:
    """Numbered segments. A freeze starts a new one, and so does every start of a provider."""

    def __init__(self, scratch: Scratch, first: int) -> None:
        self._scratch = scratch
        self.segment = first
        self.name = scratch.name(segment_file(first))
        self._fd: int | None = None
        self._size = 0
        self.on_new_segment: Callable[[], None] = lambda: None

    def reaches(self, segment: int) -> bool:
        return self.segment > segment or self._fd is not None

    def replay(self) -> Iterator[tuple[Record, int]]:
        """Each record, and where its data starts in the segment that `name` then names."""
        while os.path.exists(path := self._scratch.path(self.name)):
            self._scratch.claim(self.name)
            with open(path, "rb") as file:
                length = os.fstat(file.fileno()).st_size
                while (at := file.tell()) + _HEADER.size <= length:
                    head, data, checksum = _HEADER.unpack(file.read(_HEADER.size))
                    body = file.read(min(head + data, length))
                    if not head or len(body) != head + data or crc32(body) != checksum:
                        log.info("dropped the torn tail of %s at byte %d", path, at)
                        break
                    yield _decode(body[:head]), at + _HEADER.size + head
            self._advance()

    def append(self, record: Record, data: bytes = b"") -> int:
        """Returns where `data` lies. Once this returns, the record survives a kill."""
        if self._fd is None:
            self._fd = self._scratch.create(self.name)
            self._scratch.claim(self.name)
            self.on_new_segment()
        head = _encode(record)
        body = head + data
        try:
            write_all(self._fd, _HEADER.pack(len(head), len(data), crc32(body)) + body, self._size)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._fd, self._size)
            raise
        self._size += _HEADER.size + len(body)
        self._scratch.unsynced.add(self.name)
        return self._size - len(data)

    def rotate(self) -> None:
        if self._fd is not None:
            self.close()
            self._advance()

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _advance(self) -> None:
        self.segment += 1
        self.name = self._scratch.name(segment_file(self.segment))
        self._size = 0
