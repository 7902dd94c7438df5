"""Asking git how .gitattributes files want a path merged."""

import os
import tempfile
from functools import lru_cache
from typing import Literal

from cowfs.git import program

Driver = Literal["text", "union", "theirs", "binary"]
_DRIVERS: dict[bytes, Driver] = {b"union": "union", b"binary": "binary", b"unset": "binary"}


@lru_cache(256)
def merge_driver(path: bytes, files: tuple[tuple[bytes, bytes], ...]) -> Driver:
    """`files` are the paths and contents of those above `path`. A custom driver counts as text."""
    if not files:
        return "text"
    with tempfile.TemporaryDirectory() as top:
        program.create_bare(f"{top}/.git", "sha1")
        for name, rules in files:
            file = os.path.join(os.fsencode(top), name)
            os.makedirs(os.path.dirname(file), exist_ok=True)
            with open(file, "wb") as out:
                out.write(rules)
        question = ["-C", top, "-c", "core.attributesFile=", "check-attr", "-z", "--stdin", "merge"]
        answer = program.run(question, b"./" + path + b"\0", env=program.NO_CONFIG)
    return _DRIVERS.get(answer.split(b"\0")[2], "text")
