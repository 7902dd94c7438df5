"""Putting a rebase's conflicts into the index, where git, its merge tools and editors look for them."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cowfs.commits import indexes
from cowfs.commits.inherited import Inheritance
from cowfs.commits.move import Move, Position
from cowfs.git.objects import Blob, objects_of
from cowfs.git.private import BASE_INDEX
from cowfs.git.repository import Repository
from cowfs.merge.plan import Clash
from cowfs.paths import relative
from cowfs.system.linux import make_durable
from cowfs.tree.entry import Entry


def add_stages(
    inheritance: Inheritance, move: Move | None, prefix: bytes, clashes: list[Clash], trees: Sequence[Entry]
) -> tuple[Move | None, dict[bytes, indexes.Row | None]]:
    """Return `move` with `clashes` as conflicts in its index, and the rows that those replace.

    `trees` are the base, the workspace and its parent. The repository is at `prefix` in them.
    """
    stages = _stages(inheritance, prefix, clashes, trees)
    if not stages:
        return move, {}
    private = inheritance.private
    move = move or _standing_still(private)
    index = move.new.index + b"-unmerged"
    with objects_of(private) as objects:
        rows = indexes.put_in_conflict(objects, private.git_dir, move.new.index, index, stages)
    make_durable(private.git_dir, [index])
    return replace(move, new=replace(move.new, index=index)), rows


def _stages(
    inheritance: Inheritance, prefix: bytes, clashes: list[Clash], trees: Sequence[Entry]
) -> dict[bytes, list[Blob | None]]:
    def local(path: bytes) -> bytes:
        return relative(path, prefix)

    stages: dict[bytes, list[Blob | None]] = {}
    for number, tree in enumerate(trees):
        sides = [
            (clash, side) for clash in clashes if (side := (clash.base, clash.ours, clash.theirs)[number])
        ]
        top = inheritance.differ.trees.find(tree, prefix)
        blobs = inheritance.as_blobs(top, [local(side.path) for _, side in sides])
        for clash, side in sides:
            # As in git, a file that went two ways has each version under the name that it had there.
            path = local(side.path if clash.kind == "rename" else clash.path)
            if blob := blobs.get(local(side.path)):
                stages.setdefault(path, [None, None, None])[number] = blob
    return stages


def _standing_still(private: Repository) -> Move:
    """A move that leaves HEAD where it is, by which an abort can put the index back."""
    tag = os.urandom(4).hex().encode()
    position = Position(private.head(), b"cowfs-%s-0" % tag, b"cowfs-%s-1" % tag)
    indexes.link(private.git_dir, b"index", position.index)
    indexes.link(private.git_dir, BASE_INDEX, position.base_index)
    return Move(private.git_dir, private.algorithm, position, position)
