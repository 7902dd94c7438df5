"""The git half of a rebase: working out where HEAD and the index go. The applier merges the files."""

import os
from typing import NamedTuple

from cowfs.commits import indexes
from cowfs.commits.inherited import Inheritance, strip
from cowfs.commits.move import Move, Position
from cowfs.errors import Refused
from cowfs.git.objects import Objects, objects_of
from cowfs.git.pool import Pool
from cowfs.git.private import BASE_INDEX, copy_index
from cowfs.git.repository import Head, Repository
from cowfs.merge.git_trees import merge_git_trees
from cowfs.paths import show
from cowfs.system.linux import make_durable


class Replayed(NamedTuple):
    move: Move | None
    # What the workspace's commits now stand on.
    base: Head
    warnings: list[str]


class _State(NamedTuple):
    """The ids of a repository's two trees: HEAD's and the index's."""

    committed: bytes
    staged: bytes


def plan(
    inheritance: Inheritance, base: Head, parent: Repository, pool: Pool, *, files_moved: bool
) -> Replayed:
    """Plan the move of HEAD and the index. `base` is the parent's HEAD at the fork or last rebase."""
    private, target, tag = inheritance.private, parent.head(), os.urandom(4).hex().encode()
    git_dir, where, own = private.git_dir, show(private.work_tree), private.head()
    old, old_base, new, new_base = (b"cowfs-%s-%d" % (tag, number) for number in range(4))
    if same_index := indexes.are_equal(parent.index, git_dir + b"/" + BASE_INDEX):
        indexes.link(git_dir, BASE_INDEX, new_base)
    else:
        copy_index(parent, git_dir, new_base)
    pool.fill(parent)
    indexes.link(git_dir, b"index", old)
    indexes.link(git_dir, BASE_INDEX, old_base)
    with objects_of(private) as objects:

        def state(head: Head, staged: bytes | None) -> _State:
            committed = objects.tree_of(head.commit)
            return _State(committed, staged or committed)

        must_strip = files_moved and own.commit != base.commit
        if same_index and base == target and not must_strip:
            return Replayed(None, base, [])
        was_staged = indexes.tree_of(objects, git_dir, old_base)
        is_staged = was_staged if same_index else indexes.tree_of(objects, git_dir, new_base)
        parent_moved = base != target or was_staged != is_staged
        if not parent_moved and not must_strip:
            return Replayed(None, base, [])
        if verb := private.unfinished():
            raise Refused(
                f"{where} is in the middle of a git {verb}", f"finish or abort the {verb} there first"
            )
        if not objects.is_ancestor(base.commit, own.commit):
            warning = f"HEAD stays in {where}: it does not build on the commit that it was forked at"
            return Replayed(None, Head(target.branch, base.commit), [warning] * parent_moved)
        # Strip now, since after the rebase nothing says any more what was inherited before it.
        tip = strip(objects, inheritance, own.commit).tip
        if tip == own.commit and not parent_moved:
            return Replayed(None, base, [])
        tip, warnings = _replay(objects, tip, base.commit, target.commit)
        theirs, ours = state(target, is_staged), state(own, indexes.tree_of(objects, git_dir, old))
        staged, more = _restage(objects, objects.tree_of(tip), state(base, was_staged), theirs, ours)
        edits = {path: blob for path, (_, blob) in objects.diff(theirs.staged, staged).items()}
        indexes.derive(objects, git_dir, new_base, new, None if is_staged else theirs.staged, edits)
        indexes.carry_marks(objects, git_dir, old_base, old, new)
    make_durable(git_dir, [old, old_base, new, new_base])
    branch, follow = _branches(private, own, base, target)
    move = Move(
        git_dir,
        private.algorithm,
        Position(own, old, old_base),
        Position(Head(branch, tip), new, new_base),
        follow,
    )
    return Replayed(move, target, warnings + more)


def _branches(private: Repository, own: Head, base: Head, target: Head) -> tuple[bytes | None, Head | None]:
    """The branch to be on after the rebase, and the parent's if that is another and may be moved too."""
    branch = target.branch if own.branch == base.branch else own.branch
    if target.branch is None or target.branch == own.branch:
        return branch, None
    # The workspace may have commits of its own on a branch of that name.
    if private.commit(target.branch) not in (None, base.commit, target.commit):
        return own.branch, None
    return branch, target if target.commit and branch != target.branch else None


def _replay(
    objects: Objects, own: bytes | None, base: bytes | None, onto: bytes | None
) -> tuple[bytes | None, list[str]]:
    if base == onto or (objects.is_ancestor(onto, own) and objects.is_ancestor(base, onto)):
        return own, []
    start, tree, final = map(objects.tree_of, (base, onto, own))
    tip, warnings = onto, []
    # Files that the parent has taken over, perhaps squashed; the steps on the way there would clash.
    at_once, unmerged, renamed = merge_git_trees(objects, start, tree, final)
    to_come = objects.diff(tree, at_once).keys() | unmerged
    arrived = {path for path in objects.diff(start, final) if to_come.isdisjoint((path, renamed.get(path)))}
    for commit in objects.commits(own, base, onto, first_parent=True):
        before = objects.tree_of(commit.parents[0] if commit.parents else None)
        merged, clashes, _ = merge_git_trees(objects, before, tree, commit.tree, skip=arrived)
        subject = show(commit.subject)
        warnings += [
            f"the commit '{subject}' (was {commit.id[:12].decode()}) no longer changes {show(path)}, "
            "where it clashed with the parent: commit that file again, if you have not"
            for path in clashes
        ]
        # Like git, drop a commit that the parent already has, but not one that was empty all along.
        if merged != tree or clashes or before == commit.tree:
            tip, tree = objects.rewrite(commit, merged, [tip] if tip else []), merged
    return tip, warnings


def _restage(
    objects: Objects, head: bytes, base: _State, theirs: _State, ours: _State
) -> tuple[bytes, list[str]]:
    """The new index's tree: `head`, plus what the parent has staged and the workspace staged or unstaged."""
    inherited, staged = objects.diff(*base), objects.diff(*ours)
    own = {path: sides[1] for path, sides in staged.items() if inherited.get(path) != sides}
    unstaged = inherited.keys() - staged.keys()
    if unstaged:
        unstaged -= objects.diff(base.committed, ours.committed).keys()
    tree = merge_git_trees(objects, theirs.committed, head, theirs.staged, skip=unstaged).tree
    tree, clashes, _ = merge_git_trees(objects, ours.committed, tree, objects.edit(ours.committed, own))
    return tree, [
        f"your staged {show(path)} clashed with the parent; `git show {blob.id[:12].decode()}` has it"
        for path in clashes
        if (blob := own.get(path))
    ]
