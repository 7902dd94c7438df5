"""The git half of a rebase: work out where HEAD and the index go, and later put them there.

No working file is touched; the applier merges those.
"""

import glob
import os
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from cowfs.errors import Fault, Refused
from cowfs.git.objects import Blob, Edits, Objects, objects_of
from cowfs.git.pool import Pool
from cowfs.git.private import BASE_INDEX, copy_index
from cowfs.git.program import GitFailed
from cowfs.git.repository import Head, Repository
from cowfs.linux import make_durable
from cowfs.merge.git_trees import merge_git_trees
from cowfs.paths import show

_LOCK_WAIT = 10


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
    # The parent's branch, if the workspace is on one of its own and has not touched that.
    follow: Head | None = None


class Replayed(NamedTuple):
    move: Move | None
    # What the workspace's commits now stand on.
    base: Head
    warnings: list[str]


def plan(private: Repository, parent: Repository, pool: Pool, base: Head, target: Head, tag: str) -> Replayed:
    """`base` is the parent's HEAD at the fork or last rebase, and `target` its HEAD now."""
    git_dir, where = private.git_dir, show(private.work_tree)
    names = {
        kind: b"cowfs-%s-%s" % (tag.encode(), kind) for kind in (b"old", b"old-base", b"new", b"new-base")
    }
    own = private.head()
    copy_index(parent, git_dir, names[b"new-base"])
    pool.fill(parent)
    _link(git_dir, b"index", names[b"old"])
    _link(git_dir, BASE_INDEX, names[b"old-base"])
    with objects_of(private) as objects:
        staged = [_index_tree(objects, git_dir, names[kind]) for kind in (b"old-base", b"new-base")]
        if base == target and (staged[0] == staged[1] or private.unfinished()):
            return Replayed(None, base, [])
        if verb := private.unfinished():
            raise Refused(
                f"{where} is in the middle of a git {verb}", f"finish or abort the {verb} there first"
            )
        if not objects.is_ancestor(base.commit, own.commit):
            return Replayed(
                None, base, [f"HEAD stays in {where}: it does not build on the commit it was forked at"]
            )
        commit, conflicts = _replay(objects, own.commit, base.commit, target.commit)
        # An index with unmerged entries has no tree; its HEAD stands in.
        trees = (*staged, _index_tree(objects, git_dir, names[b"old"]))
        heads = (base.commit, target.commit, own.commit)
        ancestor, parents, ours = (
            tree or objects.tree_of(head) for tree, head in zip(trees, heads, strict=True)
        )
        merged, unmerged = merge_git_trees(objects, ancestor, parents, ours)
        edits = {path: new for path, (_, new) in objects.diff(parents, merged).items()}
        if unmerged:
            # What was committed must not show up as a staged reversal.
            committed = objects.diff(parents, objects.tree_of(commit))
            edits |= {path: committed[path][1] for path in unmerged if path in committed}
        _write_index(
            objects, git_dir, names[b"new-base"], names[b"new"], None if staged[1] else parents, edits
        )

    on_own_branch = own.branch != base.branch
    branch = own.branch if on_own_branch else target.branch
    # The workspace may have commits of its own on a branch of that name.
    theirs = private.commit(target.branch) if target.branch and target.branch != own.branch else None
    free = theirs is None or theirs in (base.commit, target.commit)
    follow = target if free and target.branch and target.commit and branch != target.branch else None
    move = Move(
        git_dir,
        private.algorithm,
        Position(own, names[b"old"], names[b"old-base"]),
        Position(Head(branch if free else own.branch, commit), names[b"new"], names[b"new-base"]),
        follow,
    )
    make_durable(git_dir, list(names.values()))
    warnings = [
        f"your commits' changes to {show(path)} clash with the parent's, and are now uncommitted"
        for path in conflicts
    ]
    return Replayed(move, target, warnings)


def _replay(
    objects: Objects, own: bytes | None, base: bytes | None, onto: bytes | None
) -> tuple[bytes | None, list[bytes]]:
    if base == onto or (objects.is_ancestor(onto, own) and objects.is_ancestor(base, onto)):
        return own, []
    tip, tree, conflicts = onto, objects.tree_of(onto), []
    for commit in objects.commits(own, base, onto, first_parent=True):
        before = objects.tree_of(commit.parents[0] if commit.parents else None)
        merged, clashes = merge_git_trees(objects, before, tree, commit.tree)
        conflicts += clashes
        # Like git, drop a commit that the parent already has, and keep one that was made empty.
        if merged != tree or before == commit.tree:
            tip, tree = objects.rewrite(commit, merged, [tip] if tip else []), merged
    return tip, sorted(set(conflicts))


def _scratch_copy(objects: Objects, git_dir: bytes, name: bytes) -> bytes:
    """Commands that read an index may also rewrite it."""
    scratch = os.fsencode(objects.git_dir)
    with suppress(FileNotFoundError):
        os.unlink(scratch + b"/index")
    for file in os.listdir(git_dir):
        if file == name or file.startswith(b"sharedindex."):
            shutil.copy2(git_dir + b"/" + file, scratch + b"/" + (b"index" if file == name else file))
    return scratch + b"/index"


def _index_tree(objects: Objects, git_dir: bytes, name: bytes) -> bytes | None:
    try:
        return objects.run("write-tree", "--missing-ok", index=_scratch_copy(objects, git_dir, name)).strip()
    except GitFailed:
        return None


def _write_index(
    objects: Objects, git_dir: bytes, source: bytes, target: bytes, reset_to: bytes | None, edits: Edits
) -> None:
    """The parent's index, with its flags and stat data, plus our own entries."""
    if not edits and not reset_to:
        _link(git_dir, source, target)
        return
    index = _scratch_copy(objects, git_dir, source)
    written = os.stat(index).st_mtime_ns if os.path.exists(index) else 0
    if reset_to:
        objects.run("read-tree", "-i", "--reset", reset_to, index=index)
    nothing = Blob(b"0", b"0" * len(objects.tree_of(None)))
    ordered = sorted(edits.items(), key=lambda edit: edit[1] is not None)
    lines = b"".join(b"%s %s\t%s\0" % (*(blob or nothing), path) for path, blob in ordered)
    objects.run("update-index", "--no-split-index", "-z", "--index-info", data=lines, index=index)
    shutil.copyfile(index, git_dir + b"/" + target)
    # Entries that were too new to trust must stay so.
    os.utime(git_dir + b"/" + target, ns=(written, written))


def carry_out(move: Move) -> bool:
    """Safe to repeat. Does nothing and returns False if a commit was made since the plan."""
    private, old, new = Repository.private(move.git_dir, move.git_dir, move.algorithm), move.old, move.new
    if private.commit("HEAD") not in (old.head.commit, new.head.commit):
        return False
    update = ["update-ref", "--create-reflog", "--no-deref", "-m", "cowfs rebase"]
    for branch, commit in filter(None, (move.follow, new.head)):
        if commit:
            private.run(*update, branch or b"HEAD", commit)
        elif branch:
            private.run("update-ref", "-d", branch)
    if new.head.branch and new.head.branch != old.head.branch:
        private.run("symbolic-ref", "-m", "cowfs rebase", "HEAD", new.head.branch)
    _install(move.git_dir, new.index, b"index")
    _install(move.git_dir, new.base_index, BASE_INDEX)
    make_durable(move.git_dir)
    return True


def tidy(git_dir: bytes) -> None:
    """Remove the indexes that moves were made of."""
    for name in glob.glob(b"cowfs-*", root_dir=git_dir):
        if name != BASE_INDEX:
            os.unlink(git_dir + b"/" + name)


def _link(git_dir: bytes, source: bytes, target: bytes) -> None:
    with suppress(FileNotFoundError):
        os.link(git_dir + b"/" + source, git_dir + b"/" + target)


def _install(git_dir: bytes, source: bytes, name: bytes) -> None:
    """By git's own protocol: take the lock file, then rename it."""
    wanted, target, lock = (git_dir + b"/" + each for each in (source, name, name + b".lock"))
    deadline = time.monotonic() + _LOCK_WAIT
    if not os.path.exists(wanted):
        with suppress(FileNotFoundError):
            os.unlink(target)
        return
    while not (os.path.exists(target) and os.path.samefile(wanted, target)):
        with suppress(FileExistsError):
            os.link(wanted, lock)
        with suppress(FileNotFoundError):
            if os.path.samefile(wanted, lock):
                os.rename(lock, target)
                return
        if time.monotonic() > deadline:
            raise Fault(
                f"git holds {show(lock)}", "if no git is running there, delete that file and try again"
            )
        time.sleep(0.02)
