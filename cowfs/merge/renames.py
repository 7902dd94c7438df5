"""Which of one side's deleted files live on under another name, and which of its directories do."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from cowfs.git import patch
from cowfs.merge.text import MAX_TEXT
from cowfs.paths import ancestors, split
from cowfs.tree.diff import Change, Differ
from cowfs.tree.entry import Entry

# 7,000 is git's own limit in a merge. Past it, only files with the same content or name are paired.
_SIMILAR = ("-M", "-l7000", "--diff-filter=R", "--name-status", "-z")


class Side:
    """One side's changes since the base."""

    def __init__(self, differ: Differ, tree: Entry, changes: Iterable[Change]) -> None:
        self._differ = differ
        self.tree = tree
        self.changes = {change.path: change for change in changes}
        items = self.changes.values()
        self.deleted = {path: old for path, old, new in items if old and old.source_id and not new}
        self.added = {path: new for path, old, new in items if new and new.source_id and not old}

    def has_left(self, directory: bytes) -> bool:
        """Whether this side has no source file in `directory`. Ignored files may remain there."""
        found = self._differ.trees.find(self.tree, directory)
        return not (found and found.is_dir and found.source_id)

    def renames(self, wanted: Collection[bytes]) -> dict[bytes, bytes]:
        """Renamed files' new names by their old. Only `wanted` files that were also edited are read."""
        if not wanted or not self.added:
            return {}
        found = self._exact()
        taken = set(found.values())
        old = {path: self.deleted[path] for path in wanted if path not in found}
        return found | self._similar(old, {p: e for p, e in self.added.items() if p not in taken})

    def _exact(self) -> dict[bytes, bytes]:
        # As in git, an empty file resembles no other.
        found: dict[bytes, bytes] = {}
        free = {path for path, entry in self.added.items() if entry.size}
        for by_name in (True, False):

            def key(path: bytes, entry: Entry, by_name: bool = by_name) -> object:
                return entry.source_id, entry.is_symlink, by_name and split(path)[1]

            waiting = defaultdict(list)
            for path in sorted(free, reverse=True):
                waiting[key(path, self.added[path])].append(path)
            for path in sorted(self.deleted.keys() - found.keys()):
                if candidates := waiting.get(key(path, self.deleted[path])):
                    found[path] = candidates.pop()
                    free.remove(found[path])
        return found

    def _similar(self, old: dict[bytes, Entry], new: dict[bytes, Entry]) -> dict[bytes, bytes]:
        old = self._comparable(old, new)
        new = self._comparable(new, old)
        if not old or not new:
            return {}
        before, after = self._differ.versions(old.items()), self._differ.versions(new.items())
        fields = patch.render(before, after, self._differ.algorithm, _SIMILAR).split(b"\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def _comparable(self, files: dict[bytes, Entry], others: dict[bytes, Entry]) -> dict[bytes, Entry]:
        """The `files` within a factor of two of the size of one of `others`, as half must be the same."""
        sizes = sorted(entry.size for entry in others.values())
        return {
            path: entry
            for path, entry in files.items()
            if entry.is_file
            and 0 < entry.size <= MAX_TEXT
            and bisect_left(sizes, entry.size / 2) < bisect_left(sizes, 2 * entry.size + 1)
            and not self._differ.contents.is_lost(entry.content)
        }

    def emptied_under(self, other: "Side") -> set[bytes]:
        """The directories that this side removed, and in which `other` added files."""
        if not self.deleted or not other.added:
            return set()
        shared = _directories(self.deleted) & _directories(other.added)
        return set(filter(self.has_left, shared))


def directory_renames(renames: dict[bytes, bytes], among: set[bytes]) -> dict[bytes, bytes | None]:
    """The new name of each directory in `among`: where most of its files went, or None for a tie."""
    counts: dict[bytes, Counter[bytes]] = defaultdict(Counter)
    for old, new in renames.items() if among else ():
        old, new = split(old)[0], split(new)[0]
        while old:
            if old in among:
                counts[old][new] += 1
            (old, old_name), (new, new_name) = split(old), split(new)
            if old_name != new_name:
                break
    best = {old: targets.most_common(2) for old, targets in counts.items()}
    return {old: None if top[1:] and top[0][1] == top[1][1] else top[0][0] for old, top in best.items()}


def _directories(paths: Iterable[bytes]) -> set[bytes]:
    parents = {split(path)[0] for path in paths} - {b""}
    return parents.union(*map(ancestors, parents))
