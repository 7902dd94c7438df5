"""A go.work above the checkout lists modules by path, and so does not list a workspace's."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from cowfs.paths import join, relative, within

# A path in a `use` or `replace` directive, which may be quoted.
_PATH = re.compile(
    rb"""(?m)(^\s*(?:use\s+)?|=>\s*)(?:"((?:\.\.?|/)[^"]*)"|((?:\.\.?/|/(?!/))\S*|\.\.?(?!\S)))"""
)


def own_go_work(root: bytes) -> dict[bytes, bytes]:
    """The files to put at the top of a workspace, if the nearest go.work above `root` names a path in it."""
    above = next(
        (each for each in Path(os.fsdecode(root), "_").parents if (each / "go.work").is_file()), None
    )
    if above is None or (top := os.fsencode(above)) == root:
        return {}
    inside = []

    def from_the_workspace(match: re.Match[bytes]) -> bytes:
        path = os.path.normpath(os.path.join(top, match[2] or match[3]))
        if within(path, root):
            inside.append(path := join(b".", relative(path, root)))
        return match[1] + json.dumps(os.fsdecode(path), ensure_ascii=False).encode(errors="surrogateescape")

    files = {}
    with suppress(OSError):
        files[b"go.work"] = _PATH.sub(from_the_workspace, (above / "go.work").read_bytes())
        files[b"go.work.sum"] = b""
        files[b"go.work.sum"] = (above / "go.work.sum").read_bytes()
    return files if inside else {}
