"""Handing a workspace's own commits and uncommitted work over as a branch."""

import os
import tempfile
import time
from collections.abc import Iterable
from typing import NamedTuple

from cowfs.errors import Refused
from cowfs.git import program
from cowfs.git.objects import Blob, Objects
from cowfs.git.pool import link_lfs_objects
from cowfs.git.repository import Repository
from cowfs.linux import opened, write_sparse
from cowfs.merge.git_trees import merge_git_trees
from cowfs.paths import ancestors, join, quote, show
from cowfs.tree.diff import Differ
from cowfs.tree.entry import Entry

_GITLINK = b"160000"


class Source(NamedTuple):
    """A workspace, as far as a branch is made of it."""

    name: str
    private: Repository
    # The commit that it was forked at, and the files that it inherited with it.
    start: bytes | None
    base: Entry
    tree: Entry
    # Its changed source files, outside nested repositories.
    changed: list[bytes]


class Built(NamedTuple):
    tip: bytes | None
    # Paths where the workspace's edits cannot be told apart from those that it inherited.
    conflicts: list[bytes]


def build(objects: Objects, differ: Differ, source: Source, root: Repository) -> Built:
    """The commits without the inherited edits, and one more for what is uncommitted.

    Taking an edit out is a merge: from the inherited files, one side goes back to the starting commit.
    """
    head = source.private.commit("HEAD")
    commits, start = objects.commits(head, source.start), objects.tree_of(source.start)
    at_head = objects.diff(start, objects.tree_of(head))
    changes = [at_head, *(objects.diff(start, commit.tree) for commit in commits)]
    gitlinks = {
        p for each in changes for p, sides in each.items() if any(s and s.mode == _GITLINK for s in sides)
    }
    paths = {*source.changed, *(path for each in changes for path in each)} - gitlinks
    inherited = objects.edit(start, _as_blobs(differ, source.base, paths, source.private, root))
    present = _as_blobs(differ, source.tree, paths, source.private, root)
    present |= {path: at_head[path][1] for path in gitlinks & at_head.keys()}

    rewritten: dict[bytes, bytes | None] = {}
    conflicts: set[bytes] = set()
    for commit in commits:
        tree, clashes = merge_git_trees(objects, inherited, start, commit.tree)
        conflicts.update(clashes)
        parents = [new for old in commit.parents if (new := rewritten.get(old, old))]
        first = parents[0] if parents else None
        only_inherited = tree != commit.tree and len(parents) < 2 and tree == objects.tree_of(first)
        rewritten[commit.id] = first if only_inherited else objects.rewrite(commit, tree, parents)
    tip = rewritten.get(head, head) if head else None
    tree, clashes = merge_git_trees(objects, inherited, start, objects.edit(start, present))
    conflicts.update(clashes)
    if not conflicts and tree != objects.tree_of(tip):
        links = b"tree %s\n" % tree + (b"parent %s\n" % tip if tip else b"")
        who = _identity(root)
        message = b"Uncommitted work of %s\n" % source.name.encode()
        tip = objects.put("commit", b"%sauthor %s\ncommitter %s\n\n%s" % (links, who, who, message))
    return Built(tip, sorted(conflicts))


def _identity(root: Repository) -> bytes:
    # One given only in the caller's environment does not reach mountd.
    return root.run("var", "GIT_COMMITTER_IDENT", ok=(0, 128)).strip() or b"cowfs <> %d +0000" % time.time()


def _as_blobs(
    differ: Differ, tree: Entry, paths: Iterable[bytes], private: Repository, root: Repository
) -> dict[bytes, Blob | None]:
    """The files as `git add` would store them, under the root's filters and not the workspace's."""
    found = {path: differ.trees.find(tree, path) for path in paths}
    files = {path: entry for path, entry in found.items() if entry and entry.source_id and not entry.is_dir}
    blobs: dict[bytes, Blob | None] = dict.fromkeys(found)
    attributes = {
        join(directory, b".gitattributes") for path in files for directory in (b"", *ancestors(path))
    }
    laid_out = {p: e for p in attributes if (e := differ.trees.find(tree, p)) and e.is_file} | files
    with tempfile.TemporaryDirectory() as name:
        work_tree = os.fsencode(name)
        for path, entry in laid_out.items():
            os.makedirs(os.path.dirname(work_tree + b"/" + path), exist_ok=True)
            with opened(work_tree + b"/" + path, os.O_WRONLY | os.O_CREAT) as fd:
                write_sparse(fd, differ.contents.chunks(entry.content, entry.size))
        hasher = Repository(work_tree, root.git_dir, root.common_dir, root.algorithm)
        env = {"GIT_OBJECT_DIRECTORY": os.fsdecode(private.objects)}
        command: list[program.Argument] = ["-c", b"lfs.storage=%s/lfs" % private.git_dir]
        command += ["hash-object", "-w", "--stdin-paths"]
        for symlinks in (False, True):
            if group := [path for path, entry in files.items() if entry.is_symlink == symlinks]:
                data = b"".join(program.quote(path) + b"\n" for path in group)
                ids = hasher.run(*command, *["--no-filters"] * symlinks, data=data, env=env).split()
                blobs |= {
                    path: Blob(b"%o" % files[path].git_mode, id) for path, id in zip(group, ids, strict=True)
                }
    return blobs


def ref_for(parent: Repository, branch: str) -> bytes:
    ref = b"refs/heads/" + branch.encode()
    valid = (
        "\0" not in branch and parent.run("check-ref-format", "--normalize", ref, ok=(0, 1)).strip() == ref
    )
    if not valid or branch.startswith("-") or branch == "HEAD":
        raise Refused(f"{quote(branch)} cannot be the name of a branch", "choose a name that git accepts")
    if b"\0branch %s\0" % ref in parent.run("worktree", "list", "--porcelain", "-z"):
        raise Refused(
            f"the branch {show(branch)} is checked out", "name another, or publish without --branch"
        )
    return ref


def deliver(
    objects: Objects, source: Source, parent: Repository, ref: bytes, tip: bytes, old: bytes | None
) -> None:
    """Copy the objects that the parent lacks, then move `ref` from `old` to `tip`."""
    known = parent.run("for-each-ref", "--format=^%(objectname)")
    # Its refs may have moved on since the pool was filled.
    present = objects.run("cat-file", "--batch-check=^%(objectname)", data=known.replace(b"^", b""))
    revisions = b"\n".join([tip, *(line for line in present.splitlines() if line.startswith(b"^")), b""])
    pack = objects.run("pack-objects", "-q", "--revs", "--stdout", "--missing=allow-any", data=revisions)
    parent.run("index-pack", "--stdin", data=pack)
    link_lfs_objects(source.private.git_dir, parent.common_dir)
    try:
        parent.run("update-ref", "-m", f"cowfs publish {source.name}", ref, tip, old or b"")
    except program.GitFailed as error:
        raise Refused(f"cannot set {show(ref)}: {error}", "name another branch") from error
