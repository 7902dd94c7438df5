"""A git repository: a root's, or a workspace's private one."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cowfs.errors import Refused
from cowfs.git import program
from cowfs.paths import show

# What git leaves in its directory while an operation waits for the user.
UNFINISHED = {
    b"MERGE_HEAD": "merge",
    b"rebase-merge": "rebase",
    b"rebase-apply": "rebase",
    b"CHERRY_PICK_HEAD": "cherry-pick",
    b"REVERT_HEAD": "revert",
    b"BISECT_LOG": "bisect",
}


class Head(NamedTuple):
    # A full ref name, or None if detached.
    branch: bytes | None
    # None on an unborn branch.
    commit: bytes | None


class Repository:
    def __init__(self, work_tree: bytes, git_dir: bytes, common_dir: bytes, algorithm: str) -> None:
        self.work_tree = work_tree
        self.git_dir = git_dir
        self.common_dir = common_dir
        self.algorithm = algorithm
        self.index = git_dir + b"/index"
        self.objects = common_dir + b"/objects"
        self._options: list[program.Argument] = [
            "-C",
            work_tree,
            "--git-dir",
            git_dir,
            "--work-tree",
            work_tree,
        ]
        self._configured: object = None
        self._excludes_file = b""

    @classmethod
    def at(cls, work_tree: bytes) -> "Repository | None":
        if not os.path.lexists(work_tree + b"/.git"):
            return None
        ceiling = {"GIT_CEILING_DIRECTORIES": os.fsdecode(os.path.dirname(work_tree))}
        questions = ["--show-object-format", "--path-format=absolute", "--git-dir", "--git-common-dir"]
        try:
            answer = program.run(["-C", work_tree, "rev-parse", *questions], env=ceiling)
        except program.GitFailed as error:
            if "not a git repository" in error.cause or "invalid gitfile" in error.cause:
                return None
            raise Refused(f"cannot read the repository in {show(work_tree)}: {error}", error.hint) from error
        algorithm, _, directories = answer[:-1].partition(b"\n")
        git_dir, _, common = directories.partition(b"\n/")
        return cls(work_tree, git_dir, b"/" + common, algorithm.decode())

    @classmethod
    def private(cls, work_tree: bytes, git_dir: bytes, algorithm: str) -> "Repository":
        """git is kept out of the mount, which may be gone, and where it would run the workspace's filters."""
        repository = cls(work_tree, git_dir, git_dir, algorithm)
        repository._options = ["-C", git_dir, "--git-dir", git_dir, "--work-tree", git_dir]
        return repository

    def run(
        self,
        *arguments: program.Argument,
        data: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        return program.run([*self._options, *arguments], data, env=env, ok=ok)

    def commit(self, revision: str | bytes) -> bytes | None:
        name = os.fsencode(revision) + b"^{commit}"
        return (
            self.run("rev-parse", "-q", "--verify", "--end-of-options", name, ok=(0, 1, 128)).strip() or None
        )

    def blobs(self, revision: bytes, paths: Iterable[bytes], index: bytes = b"index") -> dict[bytes, bytes]:
        """The binary id of those of `paths` that the revision has. An empty revision means the index."""
        asked = [path for path in paths if b"\n" not in path]
        data = b"".join(b"%s:%s\n" % (revision or b":0", path) for path in asked)
        env = {"GIT_INDEX_FILE": os.fsdecode(self.git_dir + b"/" + index)}
        lines = (
            self.run("cat-file", "--batch-check=%(objectname)", data=data, env=env, ok=(0, 128))
            if data
            else b""
        )
        rows = zip(asked, lines.split(b"\n")[:-1], strict=False)
        return {path: bytes.fromhex(line.decode()) for path, line in rows if not line.endswith(b" missing")}

    def branch(self) -> bytes | None:
        return self.run("symbolic-ref", "-q", "HEAD", ok=(0, 1)).strip() or None

    def head(self) -> Head:
        return Head(self.branch(), self.commit("HEAD"))

    def unfinished(self) -> str | None:
        """The git operation that is under way."""
        return next(
            (verb for name, verb in UNFINISHED.items() if os.path.exists(self.git_dir + b"/" + name)), None
        )

    def excludes(self) -> bytes:
        """The ignore rules that come from outside the work tree, weakest first."""
        user = os.fsencode(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + b"/git"
        configs = (self.common_dir + b"/config", os.path.expanduser(b"~/.gitconfig"), user + b"/config")
        configured = [stamp(path) for path in configs]
        if configured != self._configured:
            named = self.run("config", "-z", "--type=path", "core.excludesFile", ok=(0, 1))[:-1]
            self._excludes_file = os.path.join(self.work_tree, named) if named else user + b"/ignore"
            self._configured = configured
        rules = b""
        for path in filter(os.path.isfile, (self._excludes_file, self.common_dir + b"/info/exclude")):
            with suppress(OSError), open(path, "rb") as file:
                rules += file.read().removeprefix(b"\xef\xbb\xbf") + b"\n"
        return rules


def stamp(path: bytes) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
