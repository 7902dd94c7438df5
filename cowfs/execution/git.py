"""Running the real git for `cowfs git`, on private history."""

import os
import subprocess
from collections.abc import Sequence
from typing import IO, Any

from cowfs.client.connection import call
from cowfs.errors import Refused
from cowfs.execution.entering import GIT_LOCATIONS
from cowfs.home import Home
from cowfs.protocol import requests, results

_READING = frozenset(
    [
        "blame",
        "cat-file",
        "diff",
        "grep",
        "log",
        "ls-files",
        "ls-tree",
        "reflog",
        "rev-list",
        "rev-parse",
        "show",
        "status",
    ]
)
_DELETING_IGNORED = frozenset(("clean", "stash"))
# In a root, these verbs would reach the user's own repositories.
_ELSEWHERE = frozenset(("clone", "submodule", "worktree"))


def run_git(
    home: Home,
    address: requests.Address,
    words: Sequence[str],
    stdout: IO[Any] | None,
    stderr: IO[Any] | None,
) -> results.GitRan:
    options = 0
    while words[options : options + 1] in (["-c"], ["--no-pager"], ["-P"]):
        options += 2 if words[options] == "-c" else 1
    verb = words[options] if words[options:] else "-"
    if verb.startswith("-") or any("\0" in word for word in words):
        raise Refused(
            "give git a verb, with no option before it but -c", "for a directory, use `cowfs -C DIR git`"
        )
    deletes = verb in _DELETING_IGNORED
    writes = verb not in _READING or any(word.startswith("--output") for word in words)
    place = call(home, requests.BeforeGit(address, writes, deletes))
    env = {name: value for name, value in os.environ.items() if name not in GIT_LOCATIONS}
    command = ["git", *words]
    if place.git_dir:
        if verb in _ELSEWHERE or "--recurse-submodules" in words:
            raise Refused(
                f"`git {verb}` would change other repositories than the private one", "run plain git"
            )
        # Without optional locks, looking at a submodule does not rewrite its index.
        env |= {
            "GIT_DIR": str(place.git_dir),
            "GIT_WORK_TREE": str(place.work_tree),
            "GIT_OPTIONAL_LOCKS": "0",
        }
        command[1:1] = ["-c", "submodule.recurse=false", "-c", "fetch.recurseSubmodules=false"]
    directory = place.work_tree if address.id or address.name else address.directory
    operation = None
    try:
        code = subprocess.run(command, cwd=directory, env=env, stdout=stdout, stderr=stderr).returncode
    finally:
        if place.generation:
            after = requests.AfterGit(address, verb, place.generation, deletes)
            operation = call(home, after).operation
    return results.GitRan(128 - code if code < 0 else code, operation)
