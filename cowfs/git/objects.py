"""Building trees and commits among a private repository's objects.

git runs in an empty repository that only borrows them, so nothing that the workspace configured applies.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cowfs.git import program
from cowfs.git.repository import Repository


class Blob(NamedTuple):
    mode: bytes
    id: bytes


class Commit(NamedTuple):
    id: bytes
    tree: bytes
    parents: list[bytes]
    # From the author on, without a signature, which would no longer hold.
    rest: bytes

    @property
    def subject(self) -> bytes:
        return self.rest.partition(b"\n\n")[2].partition(b"\n")[0]


GITLINK = b"160000"
Edits = Mapping[bytes, Blob | None]
_SIGNATURE = re.compile(rb"^(gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)


@contextmanager
def objects_of(repository: Repository) -> Iterator["Objects"]:
    with tempfile.TemporaryDirectory() as git_dir:
        program.create_bare(git_dir, repository.algorithm)
        with suppress(FileNotFoundError):
            shutil.copyfile(repository.common_dir + b"/shallow", f"{git_dir}/shallow")
        yield Objects(git_dir, repository.objects)


class Objects:
    """Ids are hexadecimal."""

    def __init__(self, git_dir: str, objects: bytes) -> None:
        self.git_dir = git_dir
        self._env = program.NO_CONFIG | {"GIT_OBJECT_DIRECTORY": os.fsdecode(objects)}

    def run(self, *arguments: program.Argument, data: bytes = b"", index: bytes | None = None) -> bytes:
        env = self._env if index is None else self._env | {"GIT_INDEX_FILE": os.fsdecode(index)}
        options = ["-C", self.git_dir, "--git-dir", self.git_dir, "--work-tree", self.git_dir]
        return program.run([*options, "-c", "core.protectNTFS=false", *arguments], data, env=env)

    def put(self, kind: str, data: bytes) -> bytes:
        return self.run("hash-object", "-w", "--literally", "--stdin", "-t", kind, data=data).strip()

    def tree_of(self, commit: bytes | None) -> bytes:
        return self.run("rev-parse", commit + b"^{tree}").strip() if commit else self.put("tree", b"")

    def diff(self, old: bytes, new: bytes) -> dict[bytes, tuple[Blob | None, Blob | None]]:
        fields = (
            self.run("diff-tree", "-r", "-z", "--no-renames", old, new).split(b"\0") if old != new else [b""]
        )
        changes = {}
        for line, path in zip(fields[:-1:2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = line[1:].split(b" ")
            changes[path] = (
                Blob(old_mode, old_id) if int(old_mode) else None,
                Blob(new_mode, new_id) if int(new_mode) else None,
            )
        return changes

    def edit(self, tree: bytes, edits: Edits) -> bytes:
        """fast-import rewrites only the directories on the way, where an index would cost the whole tree."""
        if not edits:
            return tree
        lines = [b"commit refs/heads/edit\ncommitter cowfs <> 0 +0000\ndata 0\n", b'M 040000 %s ""\n' % tree]
        # Deletions first: a file may take the place of a directory.
        for path, blob in sorted(edits.items(), key=lambda edit: edit[1] is not None):
            quoted = program.quote(path)
            lines.append(b"M %s %s %s\n" % (*blob, quoted) if blob else b"D %s\n" % quoted)
        self.run("fast-import", "--quiet", "--force", data=b"".join(lines))
        return self.tree_of(b"edit")

    def commits(self, tip: bytes | None, *known: bytes | None, first_parent: bool = False) -> list[Commit]:
        """Those that lead to `tip` and to none of `known`, oldest first."""
        if tip is None:
            return []
        options = ["--reverse", "--topo-order", *["--first-parent"] * first_parent]
        ids = self.run("rev-list", *options, tip, *(b"^" + each for each in known if each))
        stream, at, commits = self.run("cat-file", "--batch", data=ids) if ids else b"", 0, []
        while at < len(stream):
            start = stream.index(b"\n", at) + 1
            id, _, size = stream[at:start].split()
            at = start + int(size) + 1
            header, _, message = stream[start : at - 1].partition(b"\n\n")
            links, author, rest = header.partition(b"author ")
            tree, *parents = links.split()[1::2]
            commits.append(
                Commit(id, tree, parents, _SIGNATURE.sub(b"", author + rest + b"\n") + b"\n" + message)
            )
        return commits

    def is_ancestor(self, commit: bytes | None, of: bytes | None) -> bool:
        return commit is None or (of is not None and not self.run("rev-list", "-1", commit, b"^" + of))

    def rewrite(self, commit: Commit, tree: bytes, parents: list[bytes]) -> bytes:
        """The same author, committer and message."""
        if (tree, parents) == (commit.tree, commit.parents):
            return commit.id
        links = b"tree %s\n" % tree + b"".join(b"parent %s\n" % parent for parent in parents)
        return self.put("commit", links + commit.rest)
