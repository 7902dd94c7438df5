"""Asking git which paths its ignore rules exclude."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from io import BufferedReader
from typing import cast

from cowfs.git import program

# What is asked at once must fit the pipe, or git and we would both wait to write.
_BATCH_BYTES = 32 << 10


class IgnoreRules:
    """The .gitignore files under `work_tree`, over `excludes`. git starts at the first question."""

    def __init__(self, work_tree: bytes, excludes: bytes, stack: ExitStack) -> None:
        self._work_tree = work_tree
        self._excludes = excludes
        self._stack = stack
        self._process: subprocess.Popen[bytes] | None = None

    def ignored(self, paths: Sequence[bytes]) -> list[bool]:
        answers: list[bool] = []
        batch = bytearray()
        for count, path in enumerate(paths, 1):
            # "./" keeps a leading colon from being read as pathspec magic.
            batch += b"./" + path + b"\0"
            if len(batch) > _BATCH_BYTES or count == len(paths):
                answers += self._ask(bytes(batch), count - len(answers))
                batch.clear()
        return answers

    def _ask(self, batch: bytes, count: int) -> list[bool]:
        process = self._process or self._start()
        assert process.stdin and process.stdout
        os.write(process.stdin.fileno(), batch)
        reply = b""
        while reply.count(0) < 4 * count:
            more = cast(BufferedReader, process.stdout).read1()
            if not more:
                self._stderr.seek(0)
                raise program.GitFailed(self._stderr.read())
            reply += more
        return [pattern[:1] not in (b"", b"!") for pattern in reply.split(b"\0")[2::4]]

    def _start(self) -> subprocess.Popen[bytes]:
        # An empty repository, so that roots without git and workspaces are asked the same way.
        git_dir = self._stack.enter_context(tempfile.TemporaryDirectory())
        program.create_bare(git_dir, "sha1")
        with open(f"{git_dir}/excludes", "wb") as file:
            file.write(self._excludes)
        self._stderr = self._stack.enter_context(program.memory_file())
        arguments: list[program.Argument] = [
            *("-C", self._work_tree, "--git-dir", git_dir, "--work-tree", self._work_tree),
            *("-c", f"core.excludesFile={git_dir}/excludes"),
            *("check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"),
        ]
        env = program.NO_CONFIG | {"GIT_FLUSH": "1"}
        self._process = self._stack.enter_context(program.start(arguments, env=env, stderr=self._stderr))
        return self._process
