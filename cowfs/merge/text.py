"""Three-way merge by lines, byte-exact, through `git merge-file`."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple

from cowfs.git import program

# Larger files merge as binary ones do: only if one side left them alone.
MAX_TEXT = 64 << 20
_MARKER = re.compile(rb"^(<{7}|={7}|>{7})(?: .*|\r)?$", re.MULTILINE)
_WIDE = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}


class MergedText(NamedTuple):
    data: bytes
    clean: bool


def is_binary(data: bytes) -> bool:
    """Whether `data` is binary by git's own rule."""
    return b"\0" in data[:8000]


def as_lines(*texts: bytes) -> tuple[list[bytes], Callable[[bytes], bytes]]:
    """Convert UTF-16 or CR-ended texts, which git cannot merge. Also returns the exact way back."""
    marks = {text[:2] for text in texts if text}
    if len(marks) == 1 and (wide := _WIDE.get(mark := marks.pop())) and not any(len(t) % 2 for t in texts):
        narrow = [text[2:].decode(wide, "surrogatepass").encode(errors="surrogatepass") for text in texts]
        return narrow, lambda data: mark + data.decode(errors="surrogatepass").encode(wide, "surrogatepass")
    if not any(b"\n" in text for text in texts) and any(b"\r" in text for text in texts):
        return [text.replace(b"\r", b"\n") for text in texts], lambda data: data.replace(b"\n", b"\r")
    return list(texts), lambda data: data


def merge_text(
    base: bytes, ours: bytes, theirs: bytes, labels: tuple[str, str], *, favour: str | None = None
) -> MergedText:
    with ExitStack() as stack:
        fds = [stack.enter_context(program.memory_file(data)).fileno() for data in (ours, base, theirs)]
        options = ["-L", labels[0], "-L", "base", "-L", labels[1], *([f"--{favour}"] if favour else [])]
        command = ["merge-file", "-p", *options, *(f"/proc/self/fd/{fd}" for fd in fds)]
        process = program.start(command, env=program.NO_CONFIG, pass_fds=fds)
        data, stderr = process.communicate()
    # The exit code counts conflicts, up to 127.
    if not 0 <= process.returncode <= 127:
        raise program.GitFailed(stderr, process.returncode)
    return MergedText(data, process.returncode == 0)


def has_markers(data: bytes, labels: tuple[str, str], sides: Iterable[bytes]) -> bool:
    """Whether a file has the markers of a merge with these labels, or any that neither of its `sides` has.

    git's tools write other labels, and a file may contain markers on purpose.
    """

    def markers(text: bytes) -> set[bytes]:
        return set(re.findall(rb"(?m)^(?:<{7,}|>{7,}) [^\r\n]*", as_lines(text)[0][0]))

    found, own = markers(data), {b"<<<<<<< " + labels[0].encode(), b">>>>>>> " + labels[1].encode()}
    return bool(found) and bool(found & own or found.difference(*map(markers, sides)))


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
