"""Merging git trees by the same merge as files, for replaying commits and merging indexes."""

from collections.abc import Collection
from typing import NamedTuple

from cowfs.git.objects import Blob, Objects
from cowfs.merge.git_objects import GitBlobs, GitTrees, blob_of, top_of
from cowfs.merge.trees import merge_trees
from cowfs.paths import within
from cowfs.tree.diff import Differ
from cowfs.tree.trees import Trees


class MergedTree(NamedTuple):
    tree: bytes
    # Every name of each file that is in conflict.
    conflicts: list[bytes]
    # For each name that a renamed file had, the one that it ends up with.
    renamed: dict[bytes, bytes]


def merge_git_trees(
    objects: Objects, base: bytes, onto: bytes, own: bytes, skip: Collection[bytes] = ()
) -> MergedTree:
    """`onto` with what `own` has changed since `base`, apart from the paths to `skip`.

    A file that is in conflict stays as in `onto`, with no markers.
    """
    if skip:
        own = objects.edit(
            own, {path: old for path, (old, _) in objects.diff(base, own).items() if path in skip}
        )
    if base in (onto, own) or onto == own:
        return MergedTree(own if base == onto else onto, [], {})
    trees, repository = Trees(GitTrees(objects, base, (onto, own))), objects.repository
    differ = Differ(trees, GitBlobs(objects), repository.algorithm, repositories={b"": repository})
    # The workspace is the target, as it is when its files are rebased, so both come out the same.
    plan = merge_trees(differ, base=top_of(base), ours=top_of(own), theirs=top_of(onto))
    merged = objects.edit(
        own, {path: blob_of(entry) if entry else None for path, entry in plan.files.items()}
    )
    names = {clash.path for clash in plan.conflicts}
    names.update(side.path for c in plan.conflicts for side in (c.base, c.ours, c.theirs) if side)
    back: dict[bytes, Blob | None] = {
        path: old
        for path, (old, _) in (objects.diff(onto, merged) if names else {}).items()
        if any(within(path, name) for name in names)
    }
    return MergedTree(objects.edit(merged, back), sorted(names), plan.renamed)
