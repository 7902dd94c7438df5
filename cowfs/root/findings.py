"""What a scan notes of the files that it looks at, for the next scan and for the keeper."""

from heapq import heapreplace

from cowfs.root.keeper import Offer
from cowfs.tree.entry import Entry, InRoot

# inotify misses writes through a hard link made from outside, most likely to a file in use.
_LATELY = 64


class Findings:
    def __init__(self) -> None:
        self.linked: dict[bytes, Entry] = {}
        self.offers: list[Offer] = []
        # Files whose stat data may not tell of their last change.
        self.unsettled: set[bytes] = set()
        self._newest = [(0, b"")] * _LATELY

    @property
    def lately(self) -> list[bytes]:
        """The source files that changed last."""
        return [path for _, path in self._newest if path]

    def note(self, path: bytes, entry: Entry, in_ignored_directory: bool) -> None:
        if entry.link:
            self.linked[path] = entry
        if entry.source_id and entry.ctime >= self._newest[0][0]:
            heapreplace(self._newest, (entry.ctime, path))
        content = entry.content
        if type(content) is InRoot and not content.blob:
            self.offers.append(Offer(content, bool(entry.source_id), not in_ignored_directory))
