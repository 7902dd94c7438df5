"""Merging their changes since the base into our tree."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from cowfs.merge.plan import Clash, ConflictKind, Plan, Step
from cowfs.merge.text import MAX_TEXT, first_conflict, is_binary, merge_text
from cowfs.paths import ancestors
from cowfs.tree.diff import Change, Differ, same
from cowfs.tree.entry import Entry


def merge_trees(
    differ: Differ,
    *,
    base: Entry,
    ours: Entry,
    theirs: Entry,
    labels: tuple[str, str] = ("ours", "theirs"),
    take_theirs: Container[bytes] | None = None,
) -> Plan:
    """`ours` is the target.

    With `take_theirs` no marker is written: a conflict at one of those paths becomes their version,
    and any other leaves ours.
    """
    merge = _Merge(differ, ours, theirs, labels, take_theirs)
    incoming = [*differ.source_paths(base, theirs), *_ignored_by_them_alone(differ, base, ours, theirs)]
    incoming = [c for c in incoming if not (c.new and differ.contents.is_lost(c.new.content))]
    for change in incoming:
        merge.path(change)
    steps = merge.steps()
    advanced = differ.trees.edit(base, {change.path: change.new for change in incoming})
    return Plan(steps, sorted(merge.conflicts.values(), key=lambda clash: clash.path), advanced)


def _ignored_by_them_alone(differ: Differ, base: Entry, ours: Entry, theirs: Entry) -> Iterator[Change]:
    """Their edits to files that have become source files on our side only."""
    for path, old, _ in differ.source_paths(base, ours):
        if old and old.source_id:
            continue
        new = differ.trees.find(theirs, path)
        if new and new.can_be_source and not new.source_id and (old is None or old.content != new.content):
            yield Change(path, old, new)


class _Merge:
    def __init__(
        self,
        differ: Differ,
        ours: Entry,
        theirs: Entry,
        labels: tuple[str, str],
        take_theirs: Container[bytes] | None,
    ) -> None:
        self._differ = differ
        self._trees = differ.trees
        self._ours = ours
        self._theirs = theirs
        self._labels = labels
        self._take_theirs = take_theirs
        self._puts: dict[bytes, Step] = {}
        self._deletes: dict[bytes, Step] = {}
        self.conflicts: dict[bytes, Clash] = {}

    def path(self, change: Change) -> None:
        path = change.path
        found = self._trees.find(self._ours, path)
        if found and found.is_dir:
            found = None
        base, ours, theirs = map(self._differ.identified, (change.old, found, change.new))
        if ours is None and change.old and not change.old.source_id:
            # Deleting an ignored file is cleaning up, not a change to merge.
            base = None
        if same(base, theirs) or same(ours, theirs):
            return
        if found and not found.can_be_source:
            self._conflict(path, "obstacle")
            return
        result = theirs if same(base, ours) else self._both_changed(path, base, ours, theirs)
        if self._take_theirs is not None and path in self.conflicts:
            if path not in self._take_theirs:
                return
            del self.conflicts[path]
            result = theirs
        if not same(result, ours):
            (self._puts if result else self._deletes)[path] = Step(path, found, result)

    def _both_changed(
        self, path: bytes, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        """The merged file, or what to leave for the person who resolves the conflict."""
        if ours is None or theirs is None:
            self._conflict(path, "modify/delete")
            return ours or theirs
        if ours.is_symlink or theirs.is_symlink:
            self._conflict(path, "symlink")
            return ours
        if base is None or base.is_symlink:
            base = None
            mode = ours.merged_mode | theirs.merged_mode & 0o111
        else:
            # Each bit follows the side that changed it.
            mode = base.merged_mode ^ (
                (base.merged_mode ^ ours.merged_mode) | (base.merged_mode ^ theirs.merged_mode)
            )
        if ours.source_id == theirs.source_id or (base and base.source_id == theirs.source_id):
            return replace(ours, mode=mode)
        if base and base.source_id == ours.source_id:
            return replace(theirs, mode=mode)
        return replace(self._merge_lines(path, base, ours, theirs), mode=mode)

    def _merge_lines(self, path: bytes, base: Entry | None, ours: Entry, theirs: Entry) -> Entry:
        contents = self._differ.contents
        sides = (base, ours, theirs)
        too_large = any(side and side.size > MAX_TEXT for side in sides)
        texts = [contents.whole(side) if side and not too_large else b"" for side in sides]
        if too_large or any(map(is_binary, texts)):
            self._conflict(path, "binary" if base else "add/add")
            return ours
        data, clean = merge_text(texts[0], texts[1], texts[2], self._labels)
        if not clean:
            self.conflicts[path] = Clash(path, "text" if base else "add/add", first_conflict(data))
        stored, source_id = contents.put(self._differ.algorithm, len(data), [data])
        return replace(ours, content=stored, source_id=source_id, size=len(data), blocks=-(-len(data) // 512))

    def _conflict(self, path: bytes, kind: ConflictKind) -> None:
        self.conflicts[path] = Clash(path, kind)

    def steps(self) -> list[Step]:
        """Deletions, then the directories that they empty, then new directories, then files."""
        remove: dict[bytes, Entry] = {}
        needed: set[bytes] = set()
        for path in list(self._puts):
            above = [directory for directory in ancestors(path) if directory not in needed]
            displaced = self._trees.find(self._ours, path)
            inside = dict(self._trees.walk(displaced, path)) if displaced and displaced.is_dir else {}
            in_the_way = [p for p in above if self._stays_a_file(p, self._trees.find(self._ours, p))]
            blockers = in_the_way or [p for p, entry in inside.items() if self._stays_a_file(p, entry)]
            if blockers:
                source = any((e := self._trees.find(self._ours, p)) and e.source_id for p in blockers)
                self._conflict(
                    in_the_way[0] if in_the_way else path, "file/directory" if source else "obstacle"
                )
                del self._puts[path]
                continue
            needed.update(above)
            remove |= {p: entry for p, entry in inside.items() if entry.is_dir}
        for path in {directory for deleted in self._deletes for directory in ancestors(deleted)} - needed:
            ours, theirs = self._trees.find(self._ours, path), self._trees.find(self._theirs, path)
            if ours and not (theirs and theirs.is_dir):
                remove[path] = ours
        make = [p for p in sorted(needed) if not ((ours := self._trees.find(self._ours, p)) and ours.is_dir)]
        return [
            *self._deletes.values(),
            *(Step(path, remove[path], None) for path in sorted(remove, reverse=True)),
            *(Step(path, None, self._trees.find(self._theirs, path)) for path in make),
            *self._puts.values(),
        ]

    def _stays_a_file(self, path: bytes, entry: Entry | None) -> bool:
        if entry is None or entry.is_dir or path in self._deletes:
            return False
        return not self._differ.contents.is_lost(entry.content)
