"""Which bytes of scratch files are still needed, and giving the others back to the disk."""

import os
from collections.abc import Iterable
from contextlib import suppress

from cowfs.system.linux import opened, punch_hole
from cowfs.tree.entry import Content, Written, object_of

# By scratch file: stretches of it, each a start and an end.
Needs = dict[str, set[tuple[int, int]]]
_WHOLE = (0, 1 << 62)
_PAGE = 4096


def need(needs: Needs, content: Content) -> None:
    for start, end, file, at in content.extents if isinstance(content, Written) else ():
        if not object_of(file):
            needs.setdefault(file, set()).add((at, at + end - start))


def need_whole(needs: Needs, files: Iterable[str]) -> None:
    for file in files:
        needs.setdefault(file, set()).add(_WHOLE)


def hollow_out(path: str, needed: set[tuple[int, int]], *, dry_run: bool = False) -> int:
    """Punch holes where a file is not needed, if that frees a fair part of it. Returns about how much."""
    kept: list[list[int]] = []
    for start, end in sorted(needed):
        start, end = start // _PAGE * _PAGE, -(-end // _PAGE) * _PAGE
        if kept and start <= kept[-1][1]:
            kept[-1][1] = max(kept[-1][1], end)
        else:
            kept.append([start, end])
    with suppress(FileNotFoundError), opened(path, os.O_WRONLY) as fd:
        found = os.fstat(fd)
        unneeded = found.st_blocks * 512 - sum(end - start for start, end in kept)
        # If the file has a second name, that is in a copy that a repair has set aside.
        if found.st_nlink > 1 or unneeded < max(found.st_blocks * 512 // 8, 16 * _PAGE):
            return 0
        edges = [0, *(edge for stretch in kept for edge in stretch), found.st_size]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if start < end and not dry_run:
                punch_hole(fd, start, end)
        return unneeded
    return 0
