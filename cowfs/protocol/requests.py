"""What a client can ask of mountd."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

MAX_ROOTS = 256


class Address(Struct, frozen=True):
    """The workspace with this id; else the one of this name; else the place that holds the directory."""

    directory: Path
    name: str | None = None
    id: str | None = None
    # Take the directory itself for the root, whatever is around it.
    is_root: bool = False
    # The directory's, as the caller sees it. Sent only from inside `exec`.
    device: int | None = None
    # With the directory, the several roots that are meant.
    more_roots: tuple[Path, ...] = ()
    # The lease that the caller runs under.
    lease: str | None = None
    # The caller's process; by default the one that connects.
    pid: int | None = None
    # Seconds for each request, waiting for other operations included.
    timeout: float | None = None
    # Set by mountd: the workspace whose door the request came through.
    confined: str | None = None
    # And whether it came through one, or the mailbox.
    sandboxed: bool = False

    def __post_init__(self) -> None:
        if not all(path.is_absolute() for path in (self.directory, *self.more_roots)):
            raise ValueError("a directory is an absolute path")


class Request(Struct, frozen=True, tag=True):
    pass


class Addressed(Request, frozen=True):
    address: Address


class Fork(Addressed, frozen=True):
    name: str | None
    at: Path | None = None
    source: str | None = None
    lazy: bool = False
    keep_all: bool = False
    allow_other: bool = False
    follow: bool = False


class Own(Addressed, frozen=True):
    """Discard the workspace when the caller's process ends."""


class TakeLease(Addressed, frozen=True):
    purpose: str
    timeout: float | None


class ReleaseLease(Request, frozen=True):
    workspace: str
    lease: str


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
    ignored: bool


class Resolve(Addressed, frozen=True):
    verb: Literal["rebase", "merge"]
    step: Literal["add", "continue", "abort"]
    paths: list[Path] = []


class Publish(Addressed, frozen=True):
    dry_run: bool = False
    paths: list[Path] = []
    ignored: bool = False
    discard: bool = False
    # None is the user's default check, and "" is none.
    check: str | None = None
    # A conflict gets markers in the parent.
    markers: bool = False
    # The throwaway workspace in which the check has passed.
    trial: str | None = None


class GetMerging(Addressed, frozen=True):
    pass


class BeforeGit(Addressed, frozen=True):
    writes: bool
    deletes_ignored: bool


class AfterGit(Addressed, frozen=True):
    verb: str
    generation: str
    deletes_ignored: bool


class PublishBranch(Addressed, frozen=True):
    branch: str
    dry_run: bool
    discard: bool
    # The caller's variables that name an author or committer.
    identity: dict[str, str] = {}
    # By the key of each `Unsigned`: the tip that the caller has made of it.
    signed: dict[str, str] = {}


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
    """Begins a run."""

    command: list[str]
    confine: bool


class FinishRun(Request, frozen=True):
    run: str
    code: int
    timed_out: bool


class CancelRun(Request, frozen=True):
    run: str


class ListRuns(Addressed, frozen=True):
    # Without any, those of the place and below it.
    ids: list[str]


class Watch(Addressed, frozen=True):
    since: int | None


class ListUnpublished(Request, frozen=True):
    pass


class Gc(Request, frozen=True):
    dry_run: bool
    now: bool


class Fsck(Request, frozen=True):
    repair: bool = False


class GetDaemon(Request, frozen=True):
    pass


class StopDaemon(Request, frozen=True):
    pass
