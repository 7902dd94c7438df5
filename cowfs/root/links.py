"""inotify reports a change to a hard-linked file under one name. It has changed under all of them."""

from collections import Counter
from collections.abc import Iterator

from cowfs.root.watcher import Marks
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees


def other_names(trees: Trees, old: Entry, new: Entry, seen: dict[bytes, Entry], marks: Marks) -> Marks | None:
    """What a scan of `marks` has missed. It led from `old` to `new`, and has `seen` these linked files."""
    changed = [
        entry for path, entry in seen.items() if marks.at(path).whole or entry != trees.find(old, path)
    ]
    # The first name of a file that has just got its second does not show a link.
    anywhere = _with_more_names(changed, Counter(entry.inode for entry in seen.values()))
    former = list(_changed_or_gone(trees, old, new))
    inodes = anywhere | _with_more_names(former, Counter(entry.inode for entry in former))
    if not inodes:
        return None
    others = Marks()
    for path, entry in trees.walk(new, only=None if anywhere else lambda entry: bool(entry.link)):
        if entry.inode in inodes and path not in seen:
            others.at(path)
    return others


def _with_more_names(entries: list[Entry], names: Counter[int]) -> set[int]:
    return {entry.inode for entry in entries if names[entry.inode] < entry.nlink}


def _changed_or_gone(trees: Trees, old: Entry, new: Entry | None) -> Iterator[Entry]:
    if not old.link or old == new:
        return
    if not old.is_dir:
        yield old
    after = trees.children(new)
    for name, entry in trees.children(old).items():
        if entry.link:
            yield from _changed_or_gone(trees, entry, after.get(name))
