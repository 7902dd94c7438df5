"""A path as each kind of file must spell it, given the line up to there."""

import json
import os
import re
import shlex
from collections.abc import Callable
from urllib.parse import quote_from_bytes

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
