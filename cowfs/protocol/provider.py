"""What mountd can ask of a provider."""

from msgspec import Struct

from cowfs.tree.entry import Entry

# Raise it with any change to these messages or the journal: a provider of another version is replaced.
VERSION = 2


class _Call(Struct, frozen=True, tag=True):
    pass


class Serve(_Call, frozen=True):
    """Mount, unless that is done. The reply is the pid, and the connection lasts as long as the process.

    Each further message on it says that the journal is mostly waste, which a capture would free.
    """

    workspace: str
    mount: bytes
    allow_other: bool
    tree: Entry
    segment: int
    version: int = VERSION


class Freeze(_Call, frozen=True):
    # That of the last one that was stored.
    segment: int


class ListReferences(_Call, frozen=True):
    """What gc must leave."""


class FollowStore(_Call, frozen=True):
    """Let go of the database that a compaction has replaced."""


class Adopt(_Call, frozen=True):
    tree: Entry
    # The stretches of each scratch file that it needs.
    needs: dict[str, set[tuple[int, int]]]


class Stage(_Call, frozen=True):
    directory: bytes
    entries: dict[bytes, Entry]


class Swap(_Call, frozen=True):
    directory: bytes
    # The number and path of each, and the ctime of what is to be there now.
    steps: list[tuple[int, bytes, int | None]]
    only_check: bool


class AwaitWrite(_Call, frozen=True):
    """The reply comes once the journal has a record in this segment or a later one."""

    segment: int


class CountRequests(_Call, frozen=True):
    pass


class Stop(_Call, frozen=True):
    """There is no reply."""


Call = (
    Serve | Freeze | ListReferences | FollowStore | Adopt | Stage | Swap | AwaitWrite | CountRequests | Stop
)
