"""Three-way merge by lines, byte-exact, through `git merge-file`."""

import re
from contextlib import ExitStack
from typing import NamedTuple

from cowfs.git import program

# Larger files merge as binary ones do: only if one side left them alone.
MAX_TEXT = 64 << 20
_MARKER = re.compile(rb"^(<{7}|={7}|>{7})(?: .*|\r)?$", re.MULTILINE)


class MergedText(NamedTuple):
    data: bytes
    clean: bool


def is_binary(data: bytes) -> bool:
    """git's own rule."""
    return b"\0" in data[:8000]


def merge_text(base: bytes, ours: bytes, theirs: bytes, labels: tuple[str, str]) -> MergedText:
    with ExitStack() as stack:
        fds = [stack.enter_context(program.memory_file(data)).fileno() for data in (ours, base, theirs)]
        names = ["-L", labels[0], "-L", "base", "-L", labels[1]]
        command = ["merge-file", "-p", *names, *(f"/proc/self/fd/{fd}" for fd in fds)]
        process = program.start(command, env=program.NO_CONFIG, pass_fds=fds)
        data, stderr = process.communicate()
    # The exit code counts conflicts, up to 127.
    if not 0 <= process.returncode <= 127:
        raise program.GitFailed(stderr)
    return MergedText(data, process.returncode == 0)


def first_conflict(data: bytes) -> tuple[int, int] | None:
    """The first and last line of our side in the first marked conflict, counted without the markers."""
    start = end = 0
    for match in _MARKER.finditer(data):
        line = data.count(b"\n", 0, match.start()) + 1
        if match[1] == b"<" * 7:
            start, end = line, 0
        elif start and match[1] == b"=" * 7:
            end = end or max(start, line - 2)
        elif end:
            return start, end
    return None
