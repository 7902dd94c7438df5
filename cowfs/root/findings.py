"""What a scan notes of the files that it looks at, for the next scan and for the keeper."""

from array import array

from cowfs.root.keeper import Offer
from cowfs.tree.entry import Entry, InRoot


class Findings:
    def __init__(self) -> None:
        self.linked: dict[bytes, Entry] = {}
        self.offers: list[Offer] = []
        # Files whose stat data may not tell of their last change.
        self.unsettled: set[bytes] = set()
        # The path, ctime and inode of each source file, apart so that a million of them take little memory.
        self.sources: list[bytes] = []
        self.ctimes = array("q")
        self.inodes = array("Q")

    def note(self, path: bytes, entry: Entry, in_ignored_directory: bool) -> None:
        if entry.link:
            self.linked[path] = entry
        if entry.source_id:
            self.sources.append(path)
            self.ctimes.append(entry.ctime)
            self.inodes.append(entry.inode)
        content = entry.content
        if type(content) is InRoot and not content.blob:
            self.offers.append(Offer(content, bool(entry.source_id), not in_ignored_directory))
