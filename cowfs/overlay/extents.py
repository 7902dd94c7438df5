"""Editing the extents of a written file."""

from bisect import bisect_left, bisect_right
from operator import itemgetter

from cowfs.tree.entry import Extent, Written

_start = itemgetter(0)
_end = itemgetter(1)


def overwrite(content: Written, start: int, end: int, file: str, at: int) -> int:
    """Point bytes `start` to `end` of `content` at offset `at` of `file`. Returns how many were a hole."""
    extents = content.extents
    if not extents and not content.limit:
        extents.append((start, end, file, at))
        return end - start
    # Neighbours that merely touch are included, so that they can be joined.
    first = bisect_left(extents, start, key=_end)
    last = bisect_right(extents, end, key=_start)
    above_lower = max(start, content.limit)
    holes = max(0, end - above_lower)
    before: list[Extent] = []
    after: list[Extent] = []
    new_start, new_end = start, end
    for old_start, old_end, old_file, old_at in extents[first:last]:
        holes -= max(0, min(old_end, end) - max(old_start, above_lower))
        if old_file == file and old_at - old_start == at - start:
            new_start, new_end = min(new_start, old_start), max(new_end, old_end)
            continue
        if old_start < start:
            before.append((old_start, start, old_file, old_at))
        if old_end > end:
            after.append((end, old_end, old_file, old_at + end - old_start))
    extents[first:last] = [*before, (new_start, new_end, file, at - start + new_start), *after]
    return holes


def cut(content: Written, size: int) -> None:
    extents = content.extents
    del extents[bisect_left(extents, size, key=_start) :]
    if extents and extents[-1][1] > size:
        start, _, file, at = extents[-1]
        extents[-1] = (start, size, file, at)
    content.limit = min(content.limit, size)


def bytes_covered(content: Written) -> int:
    """The number of bytes of `content` that are not holes."""
    limit = content.limit
    return limit + sum(end - max(start, limit) for start, end, _, _ in content.extents if end > limit)
