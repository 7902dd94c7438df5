"""Making a tree fit a new path: whatever names the old one is rewritten, or else left out.

An entry retains its source id when its bytes are rewritten, so a relocated file counts as unchanged.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from cowfs.paths import Layout, is_plain, join, located, mentions, moved, show, split, within
from cowfs.relocation import build_records, spelling
from cowfs.relocation.finding import Finder
from cowfs.relocation.sharing import belongs_to_a_live_process, is_safe_to_share, private_copy
from cowfs.tree.contents import CHUNK, Contents, Lost
from cowfs.tree.entry import Entry, Stored
from cowfs.tree.trees import Trees

_MAX_SHEBANG = 127


class Relocated(NamedTuple):
    tree: Entry
    warnings: list[str]


class Origin(NamedTuple):
    """Where a tree was."""

    layout: Layout
    is_a_root: bool


def relocate(
    trees: Trees,
    contents: Contents,
    tree: Entry,
    origin: Origin,
    new: Layout,
    *,
    source_only: bool = False,
    is_shared: Callable[[bytes], object] | None = None,
) -> Relocated:
    """`tree` as it must be at `new`.

    With `is_shared`, the tree is for a workspace, which must share nothing else with where it came from.
    """
    old = origin.layout
    if old in (new, {b"": b"/"}):
        return Relocated(tree, [])
    relocation = _Relocation(trees, contents, old, new)
    finder = Finder(trees, contents, tuple(old.values()), origin.is_a_root, source_only)
    for path, kind in finder.find(tree):
        entry = trees.find(tree, path)
        assert entry
        with suppress(Lost, PermissionError):
            if kind == "text":
                relocation.rewrite(tree, path, entry, contents.whole(entry))
            elif kind == "cache":
                relocation.edits[path] = None
            elif kind == "meson":
                relocation.leave_out_a_meson_build(path, whole=bool(is_shared) and not entry.source_id)
            elif kind == "cargo":
                relocation.leave_out_stale_crates(path, entry)
            elif kind == "cmake":
                relocation.warnings.append(
                    f"the CMake build in {show(split(path)[0] or b'.')} is for its old path, and git does "
                    "not ignore it: delete CMakeCache.txt and configure it again before you build"
                )
            elif kind == "symlink":
                relocation.symlink(tree, path, entry, is_shared)
            elif is_shared and belongs_to_a_live_process(contents, entry):
                relocation.edits[path] = None
                relocation.warnings.append(f"left out {show(path)}, which belongs to a running process")
    edits = {p: new for p, new in relocation.edits.items() if not source_only or (new and new.source_id)}
    return Relocated(trees.edit(tree, edits), relocation.warnings)


class _Relocation:
    def __init__(self, trees: Trees, contents: Contents, old: Layout, new: Layout) -> None:
        self._trees = trees
        self._contents = contents
        self._old, self._new = old, new
        self._moves = {path: new[prefix] for prefix, path in old.items()}
        self.edits: dict[bytes, Entry | None] = {}
        self.warnings: list[str] = []

    def rewrite(self, top: Entry, path: bytes, entry: Entry, data: bytes) -> None:
        if found := spelling.patterns_in(data, tuple(self._moves)):
            data = self._rewritten(path, data, found)
        self._store(path, entry, data)
        directory, name = split(path)
        if name.endswith(b".py"):
            # Python would go on using the compiled copy of a file whose size and mtime are the same.
            cache = join(directory, b"__pycache__")
            for compiled, each in self._trees.children(self._trees.find(top, cache)).items():
                if compiled.startswith(name[:-2]) and not each.source_id:
                    self.edits[join(cache, compiled)] = None

    def _rewritten(self, path: bytes, data: bytes, found: list[bytes]) -> bytes:
        spell, ways = spelling.for_file(path, data), spelling.spellings(tuple(self._moves))
        shebang, (line, _, rest) = b"", data.partition(b"\n") if data.startswith(b"#!") else (b"", b"", b"")
        for old, new in self._moves.items():
            if line and within(line[2:], old):
                shebang, data = _shebang(new, line[2:].removeprefix(old), b"python" in line), rest

        def spelled(match: re.Match[bytes]) -> bytes:
            old, way = ways[match[0]]
            new = self._moves[old]
            # Beside the root, the new path is the old one with a plain ending, which any format can take.
            if new.startswith(old) and is_plain(ending := new.removeprefix(old)):
                return match[0] + ending
            if way is not spelling.plain or is_plain(new):
                return way(new, b"")
            before = data[data.rfind(b"\n", 0, match.start()) + 1 : match.start()]
            return spell(new, before.removeprefix(b"'''exec' "))

        return shebang + mentions(*found).sub(spelled, data)

    def leave_out_a_meson_build(self, path: bytes, *, whole: bool) -> None:
        # The rest stays if git tracks some of it, or if it is the only copy, as when a workspace moves.
        parts = [path] if whole else [join(path, b"meson-private"), join(path, b"build.ninja")]
        self.edits |= dict.fromkeys(parts)
        self.warnings.append(f"left out the Meson build in {show(path)}, which cannot move: set it up again")

    def leave_out_stale_crates(self, path: bytes, profile: Entry) -> None:
        assert isinstance(profile.content, Stored)
        where, olds = located(self._old, path) or path, tuple(self._moves)
        stale = build_records.stale_fingerprints(self._trees, self._contents, profile.content, olds, where)
        self.edits |= {join(path, record): None for record in stale if not profile.source_id}

    def symlink(
        self, top: Entry, path: bytes, entry: Entry, is_shared: Callable[[bytes], object] | None
    ) -> None:
        target = self._contents.whole(entry)
        was, now = (
            os.path.join(split(located(each, path) or b"/")[0], target) for each in (self._old, self._new)
        )
        inside = moved(target, self._moves) if moved(os.path.normpath(target), self._moves) else None
        if not inside and not entry.source_id:
            inside = moved(os.path.normpath(was), self._moves) or moved(os.path.realpath(was), self._moves)
        if inside:
            self._replace(path, entry, inside, len(inside))
            if entry.source_id:
                self.warnings.append(
                    f"the symlink {show(path)} now points into the workspace; do not commit that"
                )
        elif entry.source_id or not is_shared:
            return
        elif is_shared(path) or is_safe_to_share(path, was):
            if os.path.normpath(was) != os.path.normpath(now):
                self._replace(path, entry, os.path.normpath(was), len(os.path.normpath(was)))
        elif copy := private_copy(was, entry):
            self.rewrite(top, path, *copy) if b"\0" not in copy[1] else self._store(path, *copy)
        else:
            self.edits[path] = None
            self.warnings.append(
                f"left out the symlink {show(path)}, through which it would write to "
                f"{show(os.path.normpath(was))}; to share that, list it under `shared` in .cowfs.toml"
            )

    def _store(self, path: bytes, entry: Entry, data: bytes) -> None:
        chunks = (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))
        self._replace(path, entry, Stored(self._contents.store.put_chunks(chunks)), len(data))

    def _replace(self, path: bytes, entry: Entry, content: bytes | Stored, size: int) -> None:
        self.edits[path] = replace(entry, content=content, size=size, link=0, nlink=1)


def _shebang(new: bytes, rest: bytes, is_python: bool) -> bytes:
    """The first lines of a script whose interpreter is at `new` followed by `rest`."""
    if not is_python or (len(new + rest) < _MAX_SHEBANG and not re.search(rb"\s", new)):
        return b"#!%s%s\n" % (new, rest)
    # The kernel cannot read such a line. To sh the next line is a command, and to Python a string.
    return b"#!/bin/sh\n'''exec' %s%s \"$0\" \"$@\"\n' '''\n" % (spelling.shell(new, b""), rest)
