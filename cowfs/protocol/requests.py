"""What a client can ask of mountd."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class Address(Struct, frozen=True):
    """The workspace with this id; else the one of this name; else the place that holds the directory."""

    directory: Path
    name: str | None = None
    id: str | None = None
    # Take the directory itself for the root, whatever is around it.
    is_root: bool = False
    # The directory's, as the caller sees it. Sent only from inside `exec`.
    device: int | None = None


class Request(Struct, frozen=True, tag=True):
    pass


class Addressed(Request, frozen=True):
    address: Address


class Fork(Addressed, frozen=True):
    name: str | None
    at: Path | None
    source: str | None
    lazy: bool
    keep_all: bool
    allow_other: bool


class Locate(Addressed, frozen=True):
    pass


class ListAgents(Addressed, frozen=True):
    pass


class GetStatus(Addressed, frozen=True):
    pass


class GetDiff(Addressed, frozen=True):
    format: Literal["patch", "stat", "none"]
    against: str | None
    paths: list[Path]


class Capture(Addressed, frozen=True):
    message: str


class GetLog(Addressed, frozen=True):
    pass


class Rebase(Addressed, frozen=True):
    step: Literal["start", "continue", "abort"]


class Publish(Addressed, frozen=True):
    dry_run: bool


class PublishBranch(Addressed, frozen=True):
    branch: str
    dry_run: bool


class Restore(Addressed, frozen=True):
    generation: str
    paths: list[Path]


class Undo(Addressed, frozen=True):
    operation: str | None


class Review(Request, frozen=True):
    plan: str
    # None only asks to see it.
    grant: bool | None


class Unmount(Addressed, frozen=True):
    force: bool


class Mount(Addressed, frozen=True):
    at: Path | None


class Discard(Addressed, frozen=True):
    force: bool


class Enclose(Addressed, frozen=True):
    pass


class GetDaemon(Request, frozen=True):
    pass


class StopDaemon(Request, frozen=True):
    pass
