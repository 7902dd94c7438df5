"""A checkout's git repository, read and never written."""

import os
from contextlib import suppress

from cowfs.errors import Refused
from cowfs.git import program
from cowfs.paths import show


class Repository:
    def __init__(self, work_tree: bytes) -> None:
        self.work_tree = work_tree
        ceiling = {"GIT_CEILING_DIRECTORIES": os.fsdecode(os.path.dirname(work_tree))}
        questions = ["--show-object-format", "--path-format=absolute", "--git-dir", "--git-common-dir"]
        answer = program.run(["-C", work_tree, "rev-parse", *questions], env=ceiling)
        algorithm, _, directories = answer[:-1].partition(b"\n")
        self.algorithm = algorithm.decode()
        self.git_dir, _, common = directories.partition(b"\n/")
        self.common_dir = b"/" + common
        self.index = self.git_dir + b"/index"
        self.options: list[program.Argument] = [
            *("-C", work_tree, "--git-dir", self.git_dir, "--work-tree", work_tree)
        ]
        self._configured: object = None
        self._excludes_file = b""

    @classmethod
    def at(cls, work_tree: bytes) -> "Repository | None":
        if not os.path.lexists(work_tree + b"/.git"):
            return None
        try:
            return cls(work_tree)
        except program.GitFailed as error:
            if "not a git repository" in error.cause or "invalid gitfile" in error.cause:
                return None
            raise Refused(f"cannot read the repository in {show(work_tree)}: {error}", error.hint) from error

    def run(self, *arguments: program.Argument, ok: tuple[int, ...] = (0,)) -> bytes:
        return program.run([*self.options, *arguments], ok=ok)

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
        for path in (self._excludes_file, self.common_dir + b"/info/exclude"):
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
