"""Rewriting the files that name the parent's path, and would make a workspace run the parent's code.

An entry retains its source id when its bytes are rewritten, so a relocated file counts as unchanged.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from msgspec.structs import replace

from cowfs.paths import Layout, join, located, mentions, moved, relative, show, split, within
from cowfs.relocation import build_records, spelling
from cowfs.relocation.spelling import Spelling
from cowfs.tree.contents import Contents, Lost
from cowfs.tree.entry import Entry, Stored
from cowfs.tree.trees import Trees, is_anchored, is_build_directory

_MAX_SIZE = 512 << 10
_MAX_SHEBANG = 127
_IN_SOURCE_BUILD = (b"CMakeCache.txt", b"CMakeFiles", b"cmake_install.cmake", b"Makefile", b"build.ninja")


_PACKAGES = b"lib*/*/site-packages/"
# By the anchor in a directory: the files below that directory, and how each spells a path.
_RULES: dict[bytes, list[tuple[bytes, Spelling]]] = {
    b"pyvenv.cfg": [
        (b"pyvenv.cfg", spelling.plain),
        (b"bin/*", spelling.shell),
        (_PACKAGES + b"*.pth", spelling.pth),
        (_PACKAGES + b"*.egg-link", spelling.plain),
        (_PACKAGES + b"_*.py", spelling.python),
        (_PACKAGES + b"*.dist-info/direct_url.json", spelling.in_json),
    ],
    b".bin": [(b".bin/*", spelling.shell), (b".pnpm-workspace-state*.json", spelling.in_json)],
}


class Relocated(NamedTuple):
    tree: Entry
    warnings: list[str]


def relocate(
    trees: Trees, contents: Contents, tree: Entry, old: Layout, new: Layout, *, source_only: bool = False
) -> Relocated:
    """Rewrite the files of `tree` that name its `old` paths, so that they name the `new` ones."""
    if old in (new, {b"": b"/"}):
        return Relocated(tree, [])
    relocation = _Relocation(trees, contents, old, new)
    for path, directory in trees.anchored(tree, source_only=source_only):
        relocation.directory(path, directory)
    edits = {
        path: new for path, new in relocation.edits.items() if not source_only or (new and new.source_id)
    }
    return Relocated(trees.edit(tree, edits), relocation.warnings)


class _Relocation:
    def __init__(self, trees: Trees, contents: Contents, old: Layout, new: Layout) -> None:
        self._trees = trees
        self._contents = contents
        self._old = old
        self._moves = {path: new[prefix] for prefix, path in old.items()}
        self._spelled = {
            spelled: to
            for path, to in self._moves.items()
            for spelled in (path, quote_from_bytes(path).encode(), spelling.make(path, b""))
        }
        self._mentions = mentions(*self._spelled)
        self._passed_over: list[bytes] = []
        self.edits: dict[bytes, Entry | None] = {}
        self.warnings: list[str] = []

    def directory(self, path: bytes, directory: Entry) -> None:
        children = self._trees.children(directory)
        if any(within(path, top) for top in self._passed_over):
            return
        if path and is_build_directory(children) and not directory.source_id:
            self._passed_over.append(path)
            self.edits[path] = None
            self.warnings.append(
                f"left out the build directory {show(path)}, which names its old place; configure it again"
            )
            return
        if b"CMakeCache.txt" in children:
            self._in_source_build(path, directory)
        assert isinstance(directory.content, Stored)
        looked_up = self._trees, self._contents, directory.content, tuple(self._moves)
        if b".fingerprint" in children and not directory.source_id:
            stale = build_records.stale_fingerprints(*looked_up, located(self._old, path) or path)
            self.edits |= {join(path, record): None for record in stale}
            self._passed_over.append(path)
            return
        for name in build_records.dependency_files(*looked_up):
            self._rewrite(join(path, name), children[name], spelling.make, directory, path)
        for anchor in _RULES.keys() & children.keys():
            for pattern, spell in _RULES[anchor]:
                for file, entry in self._glob(path, directory, pattern.split(b"/")):
                    self._rewrite(file, entry, spell, directory, path)
        for name, entry in children.items():
            if entry.is_symlink and is_anchored(entry):
                self._symlink(join(path, name), entry)

    def _in_source_build(self, path: bytes, directory: Entry) -> None:
        children = self._trees.children(directory)
        generated = [name for name in _IN_SOURCE_BUILD if name in children]
        self.edits |= {join(path, name): None for name in generated if not children[name].source_id}
        self._passed_over.append(join(path, b"CMakeFiles"))
        self.warnings.append(
            f"the CMake build in {show(path or b'.')} is for its old place: "
            + ("delete CMakeCache.txt and " if children[b"CMakeCache.txt"].source_id else "")
            + "configure it again before you build"
        )

    def _glob(self, path: bytes, directory: Entry, parts: list[bytes]) -> Iterator[tuple[bytes, Entry]]:
        children = self._trees.children(directory)
        names = (
            [n for n in children if fnmatchcase(n, parts[0])]
            if b"*" in parts[0]
            else children.keys() & parts[:1]
        )
        for name in names:
            if parts[1:]:
                yield from self._glob(join(path, name), children[name], parts[1:])
            elif children[name].is_file and children[name].size <= _MAX_SIZE:
                yield join(path, name), children[name]

    def _rewrite(self, path: bytes, entry: Entry, spell: Spelling, top: Entry, top_path: bytes) -> None:
        try:
            old = self._contents.whole(entry)
        except (Lost, PermissionError):
            return
        if b"\0" in old or not self._mentions.search(old):
            return
        shebang, body = b"", old
        line, _, rest = old.partition(b"\n")
        if line.startswith(b"#!") and (
            new := next((new for old, new in self._moves.items() if within(line[2:], old)), None)
        ):
            shebang, body = self._shebang(new, moved(line[2:], self._moves) or b""), rest
        if shebang or path.endswith(b".py"):
            spell = spelling.python

        def spelled(match: re.Match[bytes]) -> bytes:
            line = body[body.rfind(b"\n", 0, match.start()) + 1 : match.start()]
            return spell(self._spelled[match[0]], line.removeprefix(b"'''exec' "))

        data = shebang + self._mentions.sub(spelled, body)
        self._replace(path, entry, Stored(self._contents.store.put(data)), len(data))
        # Python would go on using the compiled copy of a finder whose size and mtime are the same.
        directory, name = split(relative(path, top_path))
        if name.endswith(b".py"):
            compiled = [*directory.split(b"/"), b"__pycache__", name[:-2] + b"*.pyc"]
            self.edits |= {
                file: None for file, found in self._glob(top_path, top, compiled) if not found.source_id
            }

    def _shebang(self, new: bytes, command: bytes) -> bytes:
        """The first lines of a script that `command` runs. That command lies in the directory `new`."""
        if len(command) < _MAX_SHEBANG and not re.search(rb"\s", new):
            return b"#!%s\n" % command
        rest = command.removeprefix(new)
        # The kernel cannot read such a shebang. To sh the next line is a command, and to Python a string.
        return b"#!/bin/sh\n'''exec' %s%s \"$0\" \"$@\"\n' '''\n" % (spelling.shell(new, b""), rest)

    def _symlink(self, path: bytes, entry: Entry) -> None:
        if target := moved(self._contents.whole(entry), self._moves):
            self._replace(path, entry, target, len(target))
            if entry.source_id:
                self.warnings.append(
                    f"the symlink {show(path)} now points into the workspace; do not commit that"
                )

    def _replace(self, path: bytes, entry: Entry, content: bytes | Stored, size: int) -> None:
        self.edits[path] = replace(entry, content=content, size=size, link=0, nlink=1)
