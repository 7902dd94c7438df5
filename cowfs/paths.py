"""Paths are bytes below the CLI. Inside a tree they are relative, and the top is b""."""

import os
import re
from collections.abc import Iterator

# The applier's directory. Scans skip it and listings hide it.
STAGING = b".cowfs-staging-"


def join(directory: bytes, name: bytes) -> bytes:
    return directory + b"/" + name if directory else name


def split(path: bytes) -> tuple[bytes, bytes]:
    directory, _, name = path.rpartition(b"/")
    return directory, name


def ancestors(path: bytes) -> Iterator[bytes]:
    """The directories above `path`, nearest first, without the top."""
    while path := path.rpartition(b"/")[0]:
        yield path


def within(path: bytes, directory: bytes) -> bool:
    return not directory or path == directory or path.startswith(directory.rstrip(b"/") + b"/")


def mentions(*directories: bytes) -> re.Pattern[bytes]:
    """Finds these directories in text, but not as part of a longer name."""
    choices = b"|".join(map(re.escape, sorted(directories, key=len, reverse=True)))
    return re.compile(rb"(?:(?<![\w./-])|(?<=://)|(?<=-[IL]))(?:%s)(?=$|[/\s:;,'\"=)\]}])" % choices)


def is_git(name: bytes) -> bool:
    return name.lower() == b".git"


def show(text: str | bytes | os.PathLike[str]) -> str:
    """A name as it is safe to print: quoted if it holds control characters or is not UTF-8."""
    decoded = os.fsdecode(text)
    return decoded if decoded.isprintable() else repr(os.fsencode(decoded))[1:]


def quote(word: str) -> str:
    """What a user typed, for an error about it."""
    return repr(word[:80])
