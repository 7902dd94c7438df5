"""Handing a workspace's own commits and uncommitted work over as a branch."""

import glob
import os
import time
from collections.abc import Collection
from contextlib import ExitStack

from cowfs.commits.inherited import Inheritance, Stripped, strip
from cowfs.errors import Refused
from cowfs.git import program
from cowfs.git.objects import GITLINK, Objects
from cowfs.git.pool import link_lfs_objects
from cowfs.git.repository import Repository
from cowfs.merge.git_trees import merge_git_trees
from cowfs.paths import quote, show
from cowfs.tree.entry import Entry


def build(
    objects: Objects,
    inheritance: Inheritance,
    name: str,
    tree: Entry,
    changed: set[bytes],
    absent: Collection[bytes],
) -> Stripped:
    """The commits without the inherited edits, and one more for what is uncommitted.

    `changed` are the source files that differ from the inherited ones; `absent` are not checked out.
    """
    head, start = inheritance.private.head().commit, objects.tree_of(inheritance.commit)
    tip, conflicts = strip(objects, inheritance, head)
    committed = objects.diff(start, objects.tree_of(head))
    # Those for which the commit, and not a working file, says what they are.
    as_committed = {
        path: new
        for path, (old, new) in committed.items()
        if path in absent or any(side and side.mode == GITLINK for side in (old, new))
    }
    paths = (changed | committed.keys()) - as_committed.keys()
    present = objects.edit(start, inheritance.as_blobs(tree, paths) | as_committed)
    final, clashes = merge_git_trees(objects, inheritance.as_tree(objects, paths), start, present)
    if final != objects.tree_of(tip):
        links = b"tree %s\n" % final + (b"parent %s\n" % tip if tip else b"")
        who, message = _identity(inheritance), b"Uncommitted work of %s\n" % name.encode()
        tip = objects.put("commit", b"%sauthor %s\ncommitter %s\n\n%s" % (links, who, who, message))
    return Stripped(tip, conflicts.union(clashes))


def _identity(inheritance: Inheritance) -> bytes:
    # One given only in the caller's environment does not reach mountd.
    configured = inheritance.private.run("var", "GIT_COMMITTER_IDENT", ok=(0, 128)).strip()
    return configured or b"cowfs <> %d +0000" % time.time()


def ref_for(parent: Repository, branch: str) -> bytes:
    ref = b"refs/heads/" + branch.encode()
    valid = (
        "\0" not in branch and parent.run("check-ref-format", "--normalize", ref, ok=(0, 1)).strip() == ref
    )
    if not valid or branch.startswith(("-", "refs/")) or branch == "HEAD":
        raise Refused(f"{quote(branch)} cannot be the name of a branch", "choose a name that git accepts")
    if b"\0branch %s\0" % ref in parent.run("worktree", "list", "--porcelain", "-z"):
        raise Refused(
            f"the branch {show(branch)} is checked out", "name another, or publish without --branch"
        )
    return ref


def deliver(
    objects: Objects,
    private: Repository,
    parent: Repository,
    ref: bytes,
    tip: bytes,
    old: bytes | None,
    taking_back: ExitStack,
) -> None:
    """Copy the objects that the parent lacks, then move `ref` from `old` to `tip`."""
    known = parent.run("for-each-ref", "--format=^%(objectname)")
    # Its refs may have moved on since the pool was filled.
    present = objects.run("cat-file", "--batch-check=^%(objectname)", data=known.replace(b"^", b""))
    revisions = b"\n".join([tip, *(line for line in present.splitlines() if line.startswith(b"^")), b""])
    pack = objects.run("pack-objects", "-q", "--revs", "--stdout", "--missing=allow-any", data=revisions)
    temporary = glob.escape(parent.objects) + b"/pack/tmp_*"
    others = set(glob.glob(temporary))
    try:
        parent.run("index-pack", "--stdin", data=pack)
    except program.GitFailed as error:
        # On a full disk, what git leaves would keep it full.
        for path in set(glob.glob(temporary)) - others:
            os.unlink(path)
        raise Refused(
            f"cannot write to {show(parent.objects)}: {error}", "mend that and try again"
        ) from error
    link_lfs_objects(private.git_dir, parent.common_dir)
    try:
        parent.run("update-ref", "-m", "cowfs publish", ref, tip, old or b"")
    except program.GitFailed as error:
        raise Refused(f"cannot set {show(ref)}: {error}", "name another branch") from error
    taking_back.callback(parent.run, "update-ref", *([ref, old] if old else [b"-d", ref]), tip)
