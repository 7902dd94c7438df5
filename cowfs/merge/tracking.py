"""Following renames: which names in the three trees are one file, and where it ends up."""

from collections.abc import Container

from cowfs.merge.plan import Track
from cowfs.merge.renames import Side, directory_renames
from cowfs.paths import ancestors, join, relative
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees


class Tracking:
    """The tracks of the files that a merge renames. A file on no track merges under its own name."""

    def __init__(
        self, trees: Trees, base: Entry, ours: Side, theirs: Side, settled: Container[bytes] | None
    ) -> None:
        """With `settled`, the paths in it and all directories are taken not to have been renamed."""
        self._trees = trees
        self._base = base
        self._ours = ours
        self._theirs = theirs
        self._settled = settled
        self.tracks: list[Track] = []
        self.conflicts: list[Track] = []
        our_renames, our_directories = self._renames(ours, theirs)
        their_renames, their_directories = self._renames(theirs, ours)
        self._our_moves = self._moves(ours, theirs, their_directories, our_directories)
        self._their_moves = self._moves(theirs, ours, our_directories, their_directories)
        self.carried = self._our_moves | self._their_moves
        # Each side's new files, by the name that they end up with.
        self._our_new = {self._our_moves.get(path, path): path for path in ours.added}
        self._their_new = {self._their_moves.get(path, path): path for path in theirs.added}
        for old in sorted({*our_renames, *their_renames} & ours.changes.keys() & theirs.changes.keys()):
            if old not in (settled or ()):
                mine = our_renames.get(old, None if old in ours.deleted else old)
                self._follow(old, mine, their_renames.get(old, None if old in theirs.deleted else old))
        followed = {track.path for track in self.tracks}
        for path in sorted(set(self.carried.values()) - followed):
            self.tracks.append(Track(path, None, self._our_new.get(path), self._their_new.get(path)))

    def _renames(self, side: Side, other: Side) -> tuple[dict[bytes, bytes], dict[bytes, bytes | None]]:
        emptied = side.emptied_under(other) if self._settled is None else set()
        wanted = side.deleted.keys() & other.changes.keys()
        if emptied:
            wanted |= {path for path in side.deleted if not emptied.isdisjoint(ancestors(path))}
        renames = side.renames(wanted)
        return renames, directory_renames(renames, emptied)

    def _moves(
        self, side: Side, other: Side, renamed: dict[bytes, bytes | None], own: dict[bytes, bytes | None]
    ) -> dict[bytes, bytes]:
        """Where the new files of `side` go, in the directories that `other` has `renamed`."""
        moves: dict[bytes, bytes] = {}
        taken: set[bytes] = set()
        for path in sorted(side.added) if renamed else ():
            old = next((directory for directory in ancestors(path) if directory in renamed), None)
            if old is None or (new := renamed[old]) in own:
                continue
            to = None if new is None else join(new, relative(path, old))
            if to is None or to in taken or any(self._trees.find(t, to) for t in (side.tree, self._base)):
                mine, theirs = (path, to) if side is self._ours else (to, path)
                self.conflicts.append(Track(path, None, mine, theirs))
            else:
                moves[path] = to
                taken.add(to)
        return moves

    def _follow(self, old: bytes, ours: bytes | None, theirs: bytes | None) -> None:
        our_end = ours and self._our_moves.get(ours, ours)
        their_end = theirs and self._their_moves.get(theirs, theirs)
        path = our_end if theirs in (old, None) else their_end
        assert path
        diverges = not ours or not theirs or (old not in (ours, theirs) and our_end != their_end)
        # The other side may have a file of its own under the new name.
        collides = (self._our_new.get(path, ours), self._their_new.get(path, theirs)) != (ours, theirs)
        (self.conflicts if diverges or collides else self.tracks).append(Track(path, old, ours, theirs))
