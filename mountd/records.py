"""What mountd stores about roots, workspaces and unfinished plans."""

import os
import time
from pathlib import Path

from msgspec import Struct, field

from cowfs.apply.applier import Decision
from cowfs.commits.move import Move
from cowfs.git.repository import Head
from cowfs.merge.plan import Clash
from cowfs.protocol.results import EventKind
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


class PrivateRepository(Struct, frozen=True):
    prefix: bytes
    git_dir: bytes
    algorithm: str
    # The parent's HEAD at the fork or last rebase. Commits on top of it are the workspace's own.
    base: Head


class Rebasing(Struct, frozen=True):
    """A rebase that left conflicts."""

    conflicts: list[Clash]
    operation: str
    warnings: list[str]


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
    segment: int = 0
    # The ignore rules from outside the tree that `tree` was classified by.
    excludes: bytes = b""
    repositories: list[PrivateRepository] = []
    # The base as it would be had the workspace published nothing. None if that is the base.
    inherited: Entry | None = None
    # The base as it would be had no restore put it back: what the parent really has from it.
    unrestored: Entry | None = None
    # Its base is a git revision, not a state of the parent, so its files cannot be merged there.
    from_revision: bool = False
    # The commit that `publish --branch` last gave each branch.
    published: dict[str, bytes] = {}
    # The last rebase that moved a HEAD. Only its old index is kept.
    last_move: str | None = None
    mounted: bool = True
    rebasing: Rebasing | None = None
    trashed: float | None = None

    @property
    def top_repository(self) -> PrivateRepository | None:
        return next((each for each in self.repositories if not each.prefix), None)


Place = Root | Workspace


class Merged(Struct, frozen=True):
    """What a publish, rebase or restore did."""

    # The target's trees.
    before: Entry
    after: Entry
    # The workspace before, and its base after.
    workspace: Workspace
    base: Entry
    moves: list[Move]


class Operation(Struct, frozen=True):
    """One that can be undone."""

    id: str
    kind: EventKind
    # For a discard, parents first.
    workspaces: list[str]
    merged: Merged | None = None
    started: float = field(default_factory=time.time)
    undone: float | None = None


class Pending(Struct, frozen=True):
    """A plan that was decided and may not be finished."""

    decision: Decision
    # The workspace whose base the decision moved, as it was before.
    workspace: Workspace
    moves: list[Move]
