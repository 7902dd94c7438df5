"""What mountd stores about roots, workspaces and unfinished plans."""

import os
from pathlib import Path

from msgspec import Struct

from cowfs.apply.applier import Decision
from cowfs.merge.plan import Clash
from cowfs.protocol import results
from cowfs.tree.entry import Entry


def new_id() -> str:
    return os.urandom(6).hex()


def as_path(path: bytes) -> Path:
    return Path(os.fsdecode(path))


class Root(Struct, frozen=True):
    id: str
    path: bytes
    # The hash that blob ids are made with: that of its git repository when it was registered.
    algorithm: str
    # As last scanned. It spares the next walk any hashing.
    tree: Entry | None = None
    unsettled: list[bytes] = []


class Rebasing(Struct, frozen=True):
    """A rebase that left conflicts."""

    conflicts: list[Clash]
    # The workspace's tree and base before it, and the tree that it left.
    tree: Entry
    base: Entry
    result: Entry


class Workspace(Struct, frozen=True):
    id: str
    name: str
    root: str
    parent: str
    # Of the root's directory at the fork, to tell when another one has taken its place.
    root_identity: tuple[int, int]
    created: float
    path: bytes
    made_mount_point: bool
    allow_other: bool
    base: Entry
    # As last captured; the journal from `segment` on has what happened since.
    tree: Entry
    segment: int
    # The ignore rules from outside the tree that `tree` was classified by.
    excludes: bytes
    mounted: bool = True
    rebasing: Rebasing | None = None
    trashed: float | None = None


Place = Root | Workspace


class Pending(Struct, frozen=True):
    """A plan that was decided and may not be finished."""

    decision: Decision
    # The workspace whose base the decision moved, as it was before.
    workspace: Workspace


class Logged(Struct, frozen=True):
    place: str
    event: results.Event
