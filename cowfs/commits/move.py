"""Moving a private repository's HEAD and index to where a rebase has planned them."""

from msgspec import Struct

from cowfs.commits import indexes
from cowfs.git import refs
from cowfs.git.private import BASE_INDEX
from cowfs.git.repository import Head, Repository
from cowfs.system.linux import make_durable


class Position(Struct, array_like=True, frozen=True):
    head: Head
    # Files in the git directory; they need not exist, since a new repository has no index.
    index: bytes
    base_index: bytes


class Move(Struct, array_like=True, frozen=True):
    git_dir: bytes
    algorithm: str
    old: Position
    new: Position
    # The parent's branch, to move too if the workspace is on another and has not touched this one.
    follow: Head | None = None

    @property
    def repository(self) -> Repository:
        return Repository.private(self.git_dir, self.git_dir, self.algorithm)

    def backwards(self) -> "Move":
        return Move(self.git_dir, self.algorithm, self.new, self.old)

    def is_possible(self) -> bool:
        """Whether the move can still be made, which it cannot after a commit since it was planned."""
        return self.repository.commit("HEAD") in (self.old.head.commit, self.new.head.commit)

    def carry_out(self) -> None:
        """Set the refs and install the new indexes. Safe to repeat. The caller has the index's lock."""
        private, head = self.repository, self.new.head
        update = ["update-ref", "--create-reflog", "--no-deref", "-m", "cowfs rebase"]
        for branch, commit in filter(None, (self.follow, head if head != self.old.head else None)):
            if commit:
                refs.change(private, *update, branch or b"HEAD", commit)
            elif branch:
                refs.change(private, "update-ref", "-d", branch)
        if head.branch and head.branch != self.old.head.branch:
            refs.change(private, "symbolic-ref", "-m", "cowfs rebase", "HEAD", head.branch)
        indexes.install(self.git_dir, self.new.index, b"index")
        indexes.install(self.git_dir, self.new.base_index, BASE_INDEX)
        make_durable(self.git_dir)
