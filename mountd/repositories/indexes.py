"""What a workspace's git indexes say about its files."""

from typing import NamedTuple

from cowfs.git.private import BASE_INDEX
from cowfs.git.program import GitFailed
from cowfs.git.repository import Repository
from cowfs.paths import within
from cowfs.system.linux import stamp
from cowfs.tree.diff import Change


class IndexStatus(NamedTuple):
    """What one repository's index says. Paths are from that repository's own top."""

    # Tracked now, and not in the commit that it was forked at.
    added: list[bytes]
    unmerged: list[bytes]
    # The paths that a sparse checkout leaves out: in the inherited index, and in the present one.
    was_sparse: dict[bytes, bytes]
    is_sparse: dict[bytes, bytes]


def index_stamp(repository: Repository) -> tuple[object, object]:
    return stamp(repository.index), stamp(repository.git_dir + b"/" + BASE_INDEX)


def read_index(repository: Repository, base: bytes | None) -> IndexStatus:
    index, inherited = index_stamp(repository)
    was_sparse = _left_out(repository, repository.git_dir + b"/" + BASE_INDEX)
    if index == inherited:
        return IndexStatus([], [], was_sparse, was_sparse)
    since = base or repository.run("hash-object", "-t", "tree", "--stdin", ok=(0, 128)).strip()
    # A repository that the workspace has broken must not stand between it and a capture.
    command = ["diff-index", "-z", "--cached", "--name-status", "--diff-filter=AU"]
    fields = repository.run(*command, since, ok=(0, 128)).split(b"\0")
    rows = list(zip(fields[:-1:2], fields[1::2], strict=True))
    added, unmerged = ([path for status, path in rows if status == wanted] for wanted in (b"A", b"U"))
    return IndexStatus(added, unmerged, was_sparse, _left_out(repository, repository.index))


def _left_out(repository: Repository, index: bytes) -> dict[bytes, bytes]:
    try:
        return repository.left_out(index)
    except GitFailed:
        return {}


class Unpopulated(NamedTuple):
    """Files that came or went only because the workspace checked out more or less. They are no change."""

    # Submodules that are checked out on one side only.
    submodules: list[bytes]
    narrowed: set[bytes]
    widened: dict[bytes, bytes]

    def hides(self, change: Change) -> bool:
        path, old, new = change
        if new is None and path in self.narrowed:
            return True
        if old is None and new and self.widened.get(path) == new.source_id:
            return True
        return any(within(path, prefix) for prefix in self.submodules)
