"""Asking git which paths its ignore rules exclude."""

import errno
import fcntl
import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from io import BufferedReader
from itertools import islice
from typing import cast

from cowfs.git import program
from cowfs.git.settings import Excludes

# Once it has been 24 directories down, git's verbose output reads memory that it has freed.
_MAX_VERBOSE_DEPTH = 20
# Each question below that depth costs a process, so it takes this many later ones along.
_AHEAD = 2000


class IgnoreRules:
    """The ignore rules of `work_tree`: its .gitignore files over `excludes`. git starts on first use."""

    def __init__(self, work_tree: bytes, excludes: Excludes, stack: ExitStack) -> None:
        self._work_tree = work_tree
        self._excludes = excludes
        self._stack = stack
        self._process: subprocess.Popen[bytes] | None = None
        self._deep: dict[bytes, bool] = {}

    def ignored(self, paths: Sequence[bytes], below: Callable[[], Iterable[bytes]]) -> list[bool]:
        """Whether git ignores each of `paths`, all in one directory. `below` lists what may come next.

        Raises NotADirectoryError if a symlink has replaced the directory.
        """
        try:
            if paths[0].count(b"/") <= _MAX_VERBOSE_DEPTH:
                return self._ask_in_batches(paths)
            if not all(path in self._deep for path in paths):
                # A symlink further down is not this directory's failure.
                with suppress(program.GitFailed):
                    self._ask_a_new_git([*paths, *islice(below(), _AHEAD)])
            if not all(path in self._deep for path in paths):
                self._ask_a_new_git(paths)
            return [self._deep[path] for path in paths]
        except program.GitFailed as error:
            if "beyond a symbolic link" in error.cause:
                raise NotADirectoryError(errno.ENOTDIR, error.cause, self._work_tree) from error
            raise

    def _ask_a_new_git(self, paths: Sequence[bytes]) -> None:
        """Ask a git of its own about `paths`: without --verbose, only its exit tells that it is done."""
        reply = program.run(self._command, b"".join(map(_asked, paths)), env=program.NO_CONFIG, ok=(0, 1))
        ignored = set(reply.split(b"\0"))
        self._deep = {path: _asked(path)[:-1] in ignored for path in paths}

    def _ask_in_batches(self, paths: Sequence[bytes]) -> list[bool]:
        process = self._process = self._process or self._start()
        assert process.stdin
        # What is asked at once must fit the pipe, or git and we would both wait to write.
        room = fcntl.fcntl(process.stdin, fcntl.F_GETPIPE_SZ)
        answers: list[bool] = []
        batch = bytearray()
        for count, path in enumerate(map(_asked, paths)):
            if batch and len(batch) + len(path) > room:
                answers += self._ask(process, bytes(batch), count - len(answers))
                batch.clear()
            batch += path
        return answers + self._ask(process, bytes(batch), len(paths) - len(answers))

    def _ask(self, process: subprocess.Popen[bytes], batch: bytes, count: int) -> list[bool]:
        assert process.stdin and process.stdout
        os.write(process.stdin.fileno(), batch)
        reply = b""
        while reply.count(0) < 4 * count:
            more = cast(BufferedReader, process.stdout).read1()
            if not more:
                self._process = None
                self._stderr.seek(0)
                raise program.GitFailed(self._stderr.read(), process.wait())
            reply += more
        return [pattern[:1] not in (b"", b"!") for pattern in reply.split(b"\0")[2::4]]

    def _start(self) -> subprocess.Popen[bytes]:
        self._stderr = self._stack.enter_context(program.memory_file())
        command, env = [*self._command, "--verbose", "--non-matching"], program.NO_CONFIG | {"GIT_FLUSH": "1"}
        return self._stack.enter_context(program.start(command, env=env, stderr=self._stderr))

    @cached_property
    def _command(self) -> list[program.Argument]:
        # An empty repository, so that roots without git and workspaces are asked the same way.
        git_dir = self._stack.enter_context(program.throwaway_repository())
        with open(f"{git_dir}/excludes", "wb") as file:
            file.write(self._excludes.patterns)
        return [
            *("-C", self._work_tree, "--git-dir", git_dir, "--work-tree", self._work_tree),
            *(
                "-c",
                f"core.excludesFile={git_dir}/excludes",
                "-c",
                f"core.ignoreCase={self._excludes.ignore_case}",
            ),
            *("check-ignore", "--no-index", "--stdin", "-z"),
        ]


def _asked(path: bytes) -> bytes:
    # "./" prevents a leading colon from being read as pathspec magic.
    return b"./" + path + b"\0"
