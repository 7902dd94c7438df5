"""Asking git which paths its ignore rules exclude."""

import errno
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from io import BufferedReader
from typing import cast

from cowfs.git import program

# What is asked at once must fit the pipe, or git and we would both wait to write.
_BATCH_BYTES = 32 << 10
# Once it has been 24 directories down, git's verbose output reads memory that it has freed.
_MAX_VERBOSE_DEPTH = 20


class IgnoreRules:
    """The .gitignore files under `work_tree`, over `excludes`. git starts at the first question."""

    def __init__(self, work_tree: bytes, excludes: bytes, stack: ExitStack) -> None:
        self._work_tree = work_tree
        self._excludes = excludes
        self._stack = stack
        self._process: subprocess.Popen[bytes] | None = None

    def ignored(self, paths: Sequence[bytes]) -> list[bool]:
        """For names in one directory. Raises NotADirectoryError if a symlink has taken its place."""
        # "./" keeps a leading colon from being read as pathspec magic.
        asked = [b"./" + path + b"\0" for path in paths]
        try:
            is_deep = paths[0].count(b"/") > _MAX_VERBOSE_DEPTH
            return self._ask_a_new_git(asked) if is_deep else self._ask_in_batches(asked)
        except program.GitFailed as error:
            if "beyond a symbolic link" in error.cause:
                raise NotADirectoryError(errno.ENOTDIR, error.cause) from error
            raise

    def _ask_a_new_git(self, asked: list[bytes]) -> list[bool]:
        """It names only the ignored paths, so only its exit tells that the answer is whole."""
        reply = program.run(self._command, b"".join(asked), env=program.NO_CONFIG, ok=(0, 1))
        ignored = set(reply.split(b"\0"))
        return [path[:-1] in ignored for path in asked]

    def _ask_in_batches(self, asked: list[bytes]) -> list[bool]:
        answers: list[bool] = []
        batch = bytearray()
        for count, path in enumerate(asked, 1):
            batch += path
            if len(batch) > _BATCH_BYTES or count == len(asked):
                answers += self._ask(bytes(batch), count - len(answers))
                batch.clear()
        return answers

    def _ask(self, batch: bytes, count: int) -> list[bool]:
        process = self._process = self._process or self._start()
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
        git_dir = self._stack.enter_context(tempfile.TemporaryDirectory())
        program.create_bare(git_dir, "sha1")
        with open(f"{git_dir}/excludes", "wb") as file:
            file.write(self._excludes)
        return [
            *("-C", self._work_tree, "--git-dir", git_dir, "--work-tree", self._work_tree),
            *("-c", f"core.excludesFile={git_dir}/excludes"),
            *("check-ignore", "--no-index", "--stdin", "-z"),
        ]
