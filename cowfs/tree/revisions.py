"""Storing a new version of a large file as the parts of the last one that it still has, and the rest.

A log that grows, or a database that is changed in place, then costs what was written and not its size.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

from cowfs.errors import Damaged
from cowfs.store.store import CHUNK, SMALL, Store
from cowfs.tree.entry import Content, Entry, Extent, Stored, Written, object_name, object_of

_BLOCK = 16 << 10
_MAX_EXTENTS = 1024
# In place of an object's name: the bytes that are new, which wait in a temporary file.
_NEW = ""

Read = Callable[[Content, int, int], bytes]


def put_revision(
    store: Store, read: Read, chunks: Iterator[bytes], earlier: Entry | None
) -> Stored | Written:
    """Store a file, of which `earlier` may be an earlier version. All `chunks` but the last are full."""
    old = _extents_of(earlier) if earlier and earlier.is_file and earlier.size > 2 * SMALL else []
    if not earlier or not old:
        return Stored(store.put_chunks(chunks))

    def compare(chunk: bytes, offset: int) -> Iterator[tuple[int, int, bool]]:
        try:
            before = (
                read(earlier.content, offset, min(len(chunk), earlier.size - offset))
                if offset < earlier.size
                else b""
            )
        except Damaged:
            before = b""
        return _runs(before, chunk)

    first = next(chunks, b"")
    if not any(is_same for _, _, is_same in compare(first, 0)):
        return Stored(store.put_chunks(chain([first], chunks)))
    with tempfile.SpooledTemporaryFile(CHUNK) as new:
        extents: list[Extent] = []
        offset = 0
        for chunk in chain([first], chunks):
            for start, end, is_same in compare(chunk, offset):
                if is_same:
                    pieces = _slice(old, offset + start, offset + end)
                else:
                    pieces = [(offset + start, offset + end, _NEW, new.tell())]
                    new.write(chunk[start:end])
                _extend(extents, pieces)
            offset += len(chunk)
        return _store(store, read, extents, new)


def _extents_of(entry: Entry) -> list[Extent]:
    """Extents that cover the whole file with objects, or none if some of it lies elsewhere."""
    content = entry.content
    if isinstance(content, Stored):
        return [(0, entry.size, object_name(content.digest), 0)]
    if isinstance(content, Written) and all(object_of(name) for _, _, name, _ in content.extents):
        return (
            content.extents if sum(end - start for start, end, _, _ in content.extents) == entry.size else []
        )
    return []


def _runs(old: bytes, new: bytes) -> Iterator[tuple[int, int, bool]]:
    """Stretches of `new`, and whether each is as in `old`, which is not longer."""
    if new.startswith(old):
        yield from [(0, len(old), True)] if old else []
    else:
        for start in range(0, len(old), _BLOCK):
            end = min(start + _BLOCK, len(old))
            yield start, end, old[start:end] == new[start:end]
    yield from [(len(old), len(new), False)] if len(new) > len(old) else []


def _slice(extents: list[Extent], start: int, end: int) -> list[Extent]:
    return [
        (max(low, start), min(high, end), name, at + max(low, start) - low)
        for low, high, name, at in extents
        if low < end and high > start
    ]


def _extend(extents: list[Extent], pieces: list[Extent]) -> None:
    for start, end, name, at in pieces:
        if extents and extents[-1][2] == name and extents[-1][3] + start - extents[-1][0] == at:
            extents[-1] = (extents[-1][0], end, name, extents[-1][3])
        else:
            extents.append((start, end, name, at))


def _store(store: Store, read: Read, extents: list[Extent], new: IO[bytes]) -> Stored | Written:
    """Store the new bytes as one object, with those of each old object that is not worth referring to."""
    used = Counter[str]()
    for start, end, name, _ in extents:
        used[name] += end - start
    size, taken = used.pop(_NEW, 0), {_NEW}
    # Each object that stays is over twice the size of the new one, so a file has only a few of them.
    for name, count in reversed(used.most_common()):
        is_mostly_unused = 2 * count < store.size(object_of(name) or b"")
        if count <= 2 * size or is_mostly_unused or len(extents) > _MAX_EXTENTS:
            size += count
            taken.add(name)
    result: list[Extent] = []
    with tempfile.SpooledTemporaryFile(CHUNK) as joined:
        for start, end, name, at in extents:
            _extend(result, [(start, end, _NEW, joined.tell()) if name in taken else (start, end, name, at)])
            for offset in range(at, at + end - start, CHUNK) if name in taken else ():
                wanted, digest = min(CHUNK, at + end - start - offset), object_of(name)
                new.seek(offset)
                joined.write(read(Stored(digest), offset, wanted) if digest else new.read(wanted))
        joined.seek(0)
        digest = store.put_chunks(iter(lambda: joined.read(CHUNK), b"")) if size else b""
    if taken.issuperset(used):
        return Stored(digest)
    return Written(b"", 0, [(start, end, name or object_name(digest), at) for start, end, name, at in result])
