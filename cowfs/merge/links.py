"""Hard links that a merge would tear apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from cowfs.merge.plan import Step
from cowfs.tree.diff import Differ, same
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees


def torn_links(
    differ: Differ, base: Entry, ours: Entry, theirs: Entry, puts: Mapping[bytes, Step]
) -> Iterator[bytes]:
    """The paths in `puts` that one side has hard-linked to another path, which would end up different."""
    trees = differ.trees

    def result(path: bytes) -> Entry | None:
        return puts[path].new if path in puts else trees.find(ours, path)

    def alike(one: bytes, other: bytes) -> bool:
        return same(differ.identified(result(one)), differ.identified(result(other)))

    def linked(tree: Entry, one: bytes, other: bytes) -> bool:
        first, second = trees.find(tree, one), trees.find(tree, other)
        return bool(first and second and first.link and first.link == second.link)

    suspects = [p for p, step in puts.items() if (step.old and step.old.link) or (step.new and step.new.link)]
    for tree, other_tree in ((ours, theirs), (theirs, ours)) if suspects else ():
        names = _names(trees, tree)
        for path in suspects:
            entry = trees.find(tree, path)
            for other in names[entry.link] if entry and not entry.is_dir else ():
                # A side that undid an inherited link, as editors do on saving, meant it.
                undone = linked(base, path, other) and not linked(other_tree, path, other)
                if other != path and not undone and result(other) and not alike(path, other):
                    yield path
                    break


def _names(trees: Trees, top: Entry) -> dict[int, list[bytes]]:
    names = defaultdict(list)
    for path, entry in trees.walk(top, only=lambda entry: bool(entry.link and entry.source_id)):
        if not entry.is_dir:
            names[entry.link].append(path)
    return names
