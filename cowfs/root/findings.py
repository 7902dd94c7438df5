"""What a scan notes of the files that it looks at, for the next scan and for the keeper."""

from cowfs.root.keeper import Offer
from cowfs.tree.entry import Entry, InRoot


class Findings:
    def __init__(self) -> None:
        self.linked: dict[bytes, Entry] = {}
        self.offers: list[Offer] = []
        # Files whose stat data may not tell of their last change.
        self.unsettled: set[bytes] = set()
        # The ctime of each source file.
        self.sources: dict[bytes, int] = {}

    def note(self, path: bytes, entry: Entry, in_ignored_directory: bool) -> None:
        if entry.link:
            self.linked[path] = entry
        if entry.source_id:
            self.sources[path] = entry.ctime
        content = entry.content
        if type(content) is InRoot and not content.blob:
            self.offers.append(Offer(content, bool(entry.source_id), not in_ignored_directory))
