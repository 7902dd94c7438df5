"""Reading and making trees in the store."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterator, Mapping
from stat import S_IFDIR, S_ISDIR, S_ISREG
from typing import Protocol

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from cowfs.paths import join
from cowfs.tree.entry import STAND_IN_LENGTH, Entry, Stored, Tree

decode_tree = msgspec.msgpack.Decoder(Tree).decode
_encode = msgspec.msgpack.encode
_CACHED = 512
_ANCHORS = frozenset((b".git", b"pyvenv.cfg", b".bin", b"CMakeCache.txt"))


def is_anchored(entry: Entry) -> bool:
    """Whether `entry` is a directory with an anchor below it, or an absolute symlink."""
    return entry.anchored or (
        entry.is_symlink and isinstance(entry.content, bytes) and entry.content[:1] == b"/"
    )


def is_build_directory(names: Container[bytes]) -> bool:
    """Whether `names` are a separate CMake or Meson build's. Full of absolute paths, it counts as ignored."""
    generated = b"CMakeCache.txt" in names or b"meson-private" in names
    return generated and b"CMakeLists.txt" not in names and b"meson.build" not in names


def is_git_directory(names: Container[bytes]) -> bool:
    return b"HEAD" in names and b"objects" in names and b"refs" in names


def in_order(tree: Tree) -> Tree:
    return {name: tree[name] for name in sorted(tree)}


def seal(directory: Entry, tree: Tree) -> tuple[Entry, bytes]:
    """The entry of `directory` with exactly the sorted `tree` in it, and that tree's encoded object."""
    data = _encode(tree)
    sources, directories = [], 0
    linked, has_ignored, anchored = False, False, not _ANCHORS.isdisjoint(tree) or is_git_directory(tree)
    for name, entry in tree.items():
        mode, source_id = entry.mode, entry.source_id
        if entry.link:
            linked = True
        if is_dir := S_ISDIR(mode):
            directories += 1
        if source_id:
            sources.append((name, 0 if is_dir else mode & ~0o7000, source_id))
        if name.endswith(b".pid"):
            anchored = True
        if entry.has_ignored or (len(source_id) <= STAND_IN_LENGTH and not is_dir):
            has_ignored = True
        if not S_ISREG(mode) and is_anchored(entry):
            anchored = True
    sealed = replace(
        directory,
        content=Stored(blake3(data).digest()),
        source_id=blake3(_encode(sources)).digest() if sources else b"",
        nlink=2 + directories,
        link=int(linked),
        has_ignored=has_ignored,
        anchored=anchored,
    )
    return sealed, data


class TreeStore(Protocol):
    def get(self, digest: bytes) -> bytes: ...
    def put(self, data: bytes) -> bytes: ...


class Trees:
    """Reads, caches and makes trees. Those that it returns are shared: copy one before changing it."""

    def __init__(self, store: TreeStore) -> None:
        self.store = store
        self._cache: OrderedDict[bytes, Tree] = OrderedDict()

    def children(self, entry: Entry | None) -> Tree:
        """A directory's entries by name. Empty for anything but a directory."""
        if entry is None or not S_ISDIR(entry.mode) or not isinstance(entry.content, Stored):
            return {}
        return self.load(entry.content)

    def load(self, tree: Stored) -> Tree:
        digest = tree.digest
        return self._remember(digest, self._cache.pop(digest, {}) or decode_tree(self.store.get(digest)))

    def _remember(self, digest: bytes, tree: Tree) -> Tree:
        self._cache[digest] = tree
        if len(self._cache) > _CACHED:
            self._cache.popitem(last=False)
        return tree

    def put(self, directory: Entry, tree: Tree) -> Entry:
        entry, data = seal(directory, tree := in_order(tree))
        # Cached, versions of a directory share their unchanged entries, and so are quick to compare.
        self._remember(self.store.put(data), tree)
        return entry

    def find(self, top: Entry, path: bytes) -> Entry | None:
        entry: Entry | None = top
        for name in path.split(b"/") if path else ():
            entry = self.children(entry).get(name)
        return entry

    def walk(
        self, entry: Entry, path: bytes = b"", only: Callable[[Entry], bool] | None = None
    ) -> Iterator[tuple[bytes, Entry]]:
        """`entry` and everything below it, parents first. What fails `only` is neither given nor opened."""
        stack = [(path, entry)]
        while stack:
            path, entry = stack.pop()
            yield path, entry
            if S_ISDIR(entry.mode):
                children = self.children(entry).items()
                stack += [(join(path, name), child) for name, child in children if not only or only(child)]

    def anchored(self, top: Entry, *, source_only: bool = False) -> Iterator[tuple[bytes, Entry]]:
        """Each directory with an anchor, such as `.git`, or an absolute symlink below it, parents first."""
        stack = [(b"", top)] if top.anchored else []
        while stack:
            path, entry = stack.pop()
            if entry.source_id or not source_only:
                yield path, entry
                children = self.children(entry).items()
                stack += [(join(path, name), child) for name, child in children if child.anchored]

    def edit(self, top: Entry, edits: Mapping[bytes, Entry | None]) -> Entry:
        """`top` with these paths set or removed. Missing directories are made."""
        if not edits:
            return top
        tree = dict(self.children(top))
        below: dict[bytes, dict[bytes, Entry | None]] = {}
        for path, entry in edits.items():
            name, _, rest = path.partition(b"/")
            if rest:
                below.setdefault(name, {})[rest] = entry
            elif entry:
                tree[name] = entry
            else:
                tree.pop(name, None)
        for name, inner in below.items():
            child = tree.get(name)
            if child and child.is_dir:
                tree[name] = self.edit(child, inner)
            elif any(inner.values()):
                tree[name] = self.edit(replace(top, mode=S_IFDIR | 0o755, content=b"", xattrs=None), inner)
        return self.put(top, tree)
