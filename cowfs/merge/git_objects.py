"""git's trees and blobs, presented as the trees and contents that a merge works on."""

from collections.abc import Iterable, Iterator
from stat import S_IFDIR, S_IFLNK, S_IFREG

import msgspec
from blake3 import blake3

from cowfs.git.objects import GITLINK, TREE, Blob, Objects, rows_of_tree
from cowfs.git.program import GitFailed
from cowfs.tree.entry import Content, Entry, Stored

# A submodule's commit merges as a symlink does: one side's stands, or it is a conflict.
_MODES = {
    b"100644": S_IFREG | 0o644,
    b"100755": S_IFREG | 0o755,
    b"120000": S_IFLNK | 0o777,
    GITLINK: S_IFLNK,
}
_GIT_MODES = {mode: text for text, mode in _MODES.items()}


def blob_of(entry: Entry) -> Blob:
    return Blob(_GIT_MODES[entry.mode], entry.source_id.hex().encode())


def top_of(tree: bytes) -> Entry:
    return _entry(S_IFDIR | 0o755, tree, 0)


def _entry(mode: int, id: bytes, size: int) -> Entry:
    digest = bytes.fromhex(id.decode())
    return Entry(mode, size, 0, 0, 0, 0, 0, 0, 0, Stored(digest), digest)


class GitTrees:
    """A store of trees that reads git's, and has in memory those that a merge makes."""

    def __init__(self, objects: Objects, base: bytes, sides: Iterable[bytes]) -> None:
        self._objects = objects
        self._made: dict[bytes, bytes] = {}
        trees, blobs = {base, *sides}, set[bytes]()
        for side in trees - {base}:
            for change in objects.diff(base, side, with_trees=True).values():
                for each in filter(None, change):
                    (trees if each.mode.endswith(TREE) else blobs).add(each.id)
        self._raw = objects.read(trees)
        # Only a file that differs is ever measured.
        self._sizes = objects.sizes(blobs)

    def put(self, data: bytes) -> bytes:
        self._made[digest := blake3(data).digest()] = data
        return digest

    def get(self, digest: bytes) -> bytes:
        if digest not in self._made:
            id = digest.hex().encode()
            raw = self._raw[id] if id in self._raw else self._objects.run("cat-file", "tree", id)
            self._made[digest] = msgspec.msgpack.encode(dict(self._children(raw, len(digest))))
        return self._made[digest]

    def _children(self, raw: bytes, id_length: int) -> Iterator[tuple[bytes, Entry]]:
        for name, (mode, id) in rows_of_tree(raw, id_length):
            # Early versions of git wrote other modes for a plain file.
            known = S_IFDIR | 0o755 if mode == TREE else _MODES.get(mode, S_IFREG | 0o644)
            yield name, _entry(known, id, 0 if mode == GITLINK else self._sizes.get(id, 0))


class GitBlobs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def whole(self, entry: Entry) -> bytes:
        return b"".join(self.chunks(entry.content, entry.size))

    def chunks(self, content: Content, size: int) -> Iterator[bytes]:
        assert isinstance(content, Stored)
        try:
            yield self._objects.run("cat-file", "blob", content.digest.hex())
        except GitFailed:
            # A partial clone may lack a blob. Taken for binary, it is merged only if one side left it alone.
            yield b"\0"

    def is_lost(self, content: Content) -> bool:
        return False

    def put(self, algorithm: str, size: int, chunks: Iterable[bytes]) -> tuple[Stored, bytes]:
        id = bytes.fromhex(self._objects.put("blob", b"".join(chunks)).decode())
        return Stored(id), id

    def as_source(self, entry: Entry, algorithm: str, earlier: Entry | None = None) -> Entry:
        return entry
