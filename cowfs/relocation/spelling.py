"""A path as each kind of file must spell it, given the line up to there."""

import json
import os
import re
import shlex
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote_from_bytes

from cowfs.paths import mentions, split

Spelling = Callable[[bytes, bytes], bytes]


def shell(path: bytes, line: bytes) -> bytes:
    quote = b""
    for token in re.findall(rb"""\\.|['"]""", line):
        quote = b"" if token == quote else quote or (token if len(token) == 1 else b"")
    if quote == b'"':
        return re.sub(rb'([\\"$`])', rb"\\\1", path)
    return path.replace(b"'", b"'\\''") if quote else os.fsencode(shlex.quote(os.fsdecode(path)))


def python(path: bytes, line: bytes) -> bytes:
    return re.sub(rb"""([\\'"])""", rb"\\\1", path)


def pth(path: bytes, line: bytes) -> bytes:
    return python(path, line) if line.startswith(b"import ") else path


def plain(path: bytes, line: bytes) -> bytes:
    return path


def in_json(path: bytes, line: bytes) -> bytes:
    is_url = line.endswith(b"file://")
    return (quote_from_bytes(path) if is_url else json.dumps(os.fsdecode(path))[1:-1]).encode()


def make(path: bytes, line: bytes) -> bytes:
    return re.sub(rb"([ #:])", rb"\\\1", path).replace(b"$", b"$$")


def for_file(path: bytes, data: bytes) -> Spelling:
    """How a file spells a path that has special characters, going by its name and first line."""
    name = split(path)[1]
    by_ending = {
        b".py": python,
        b".pth": pth,
        b".json": in_json,
        b".d": make,
        b".make": make,
        b".ninja": ninja,
    }
    if spell := by_ending.get(os.path.splitext(name)[1]):
        return spell
    if data.startswith(b"#!") and b"python" in data.partition(b"\n")[0]:
        return python
    return shell if data.startswith(b"#!") or name.startswith((b"activate", b".env")) else plain


def ninja(path: bytes, line: bytes) -> bytes:
    return re.sub(rb"([ :$])", rb"$\1", path)


def _in_a_url(path: bytes, line: bytes) -> bytes:
    return quote_from_bytes(path).encode()


def _with_escaped_slashes(path: bytes, line: bytes) -> bytes:
    return in_json(path, b"").replace(b"/", b"\\/")


@lru_cache(64)
def spellings(paths: tuple[bytes, ...]) -> dict[bytes, tuple[bytes, Spelling]]:
    """Each way in which a text may spell one of `paths`, with that path and the way."""
    ways = (_with_escaped_slashes, _in_a_url, ninja, in_json, make, plain)
    return {spell(path, b""): (path, spell) for path in paths for spell in ways}


@lru_cache(64)
def _patterns(paths: tuple[bytes, ...]) -> list[tuple[bytes, re.Pattern[bytes]]]:
    return [(text, mentions(text)) for text in spellings(paths)]


def patterns_in(data: bytes, paths: tuple[bytes, ...]) -> list[bytes]:
    """The spellings of `paths` that occur in `data`."""
    return [text for text, pattern in _patterns(paths) if text in data and pattern.search(data)]
