"""What would be lost with a workspace, or with a root's `cowfs git` history. It blocks.

Everything that shows or removes unpublished work asks here, so that all of them agree.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cowfs.errors import CowfsError
from cowfs.git import tips
from cowfs.git.private import INHERITED_TIPS
from cowfs.git.repository import Repository
from cowfs.paths import join, located, relative, show, split, within
from cowfs.protocol.results import GitWork
from cowfs.system.linux import opened, write_sparse
from cowfs.tree.entry import Entry
from cowfs.tree.trees import is_git_directory
from mountd.context import Context
from mountd.records import Place, PrivateRepository, Workspace, as_path
from mountd.root_git import history_of

# The parts of a git directory that a new commit, branch or stash changes.
_REFS = (b"HEAD", b"refs", b"packed-refs", b"reftable", b"logs", b"worktrees", b"modules")


class Unpublished(NamedTuple):
    # How many source files are changed. None if that cannot be told.
    files: int | None
    git: list[GitWork]

    @property
    def only_in_git(self) -> list[GitWork]:
        """The work that no file of the workspace shows."""
        return [each for each in self.git if not each.checked_out]

    def __bool__(self) -> bool:
        return self.files != 0 or bool(self.git)

    def __str__(self) -> str:
        files = "files that cannot be read" if self.files is None else f"{self.files:,} changed file"
        parts = [files + "s" * (self.files not in (None, 1))] if self.files != 0 else []
        parts += map(str, self.git[:10])
        return ", ".join(parts) + (f" and {len(self.git) - 10:,} more" if self.git[10:] else "")


def unpublished(ctx: Context, place: Place) -> Unpublished:
    """As of the last capture of a workspace, which may be unmounted or in the trash."""
    files: int | None = 0
    if isinstance(place, Workspace) and not (
        place.tree.source_id == place.published_files and len(_delivered(ctx, place)) == len(place.published)
    ):
        try:
            files = len(ctx.differ(place).changes(place.base, place.tree))
        except (CowfsError, OSError):
            files = None
    return Unpublished(files, git_work(ctx, place))


def git_work(ctx: Context, place: Place) -> list[GitWork]:
    """The commits and stashes that exist only there."""
    found = []
    if os.path.isdir(history := history_of(ctx.home, place)):
        found += _work(ctx, place, b"", history, set(), shown=False)
    if not isinstance(place, Workspace):
        return found
    handed_over = {
        ids[key]
        for key in _delivered(ctx, place)
        for ids in (place.published, place.published_heads)
        if key in ids
    }
    for record in place.repositories:
        known = handed_over | ({record.base.commit} if record.base.commit else set())
        if os.path.isdir(record.git_dir):
            found += _work(
                ctx, place, record.prefix, record.git_dir, known, shown=record.prefix in place.layout
            )
            found += _further_worktrees(ctx, place, record, found)
    try:
        for prefix, entry in _changed_git_entries(ctx, place):
            found += _nested_work(ctx, place, prefix, entry)
    except (CowfsError, OSError):
        found.append(GitWork("unreadable repository", "", Path(), 0))
    return found


def _delivered(ctx: Context, workspace: Workspace) -> set[str]:
    """The keys of the branches that the workspace published, and that a ref of its parent still leads to."""
    found = set()
    for record in workspace.top_repositories if workspace.published else ():
        with suppress(CowfsError):
            if parent := _parents_repository(ctx, workspace, record.prefix):
                theirs = tips.tips_of(parent.common_dir)
                found |= {
                    key
                    for key, tip in workspace.published.items()
                    if key.startswith(f"{show(record.prefix)}:")
                    and tips.reaches(parent.common_dir, theirs, tip)
                }
    return found


def _further_worktrees(
    ctx: Context, workspace: Workspace, record: PrivateRepository, listed: list[GitWork]
) -> Iterator[GitWork]:
    """Each counts as work, since asking git whether it has edits would run the workspace's filters."""
    # Under `exec`, git may have noted the root's path.
    tops = [(b"", workspace.path), *ctx.lineage.root_of(workspace).layout.items()]
    with suppress(CowfsError):
        for path in (tip.name for tip in tips.tips_of(record.git_dir) if tip.kind == "worktree"):
            file, name = join(path, b".git"), path.decode(errors="replace")
            inside = (join(prefix, relative(file, top)) for prefix, top in tops if within(file, top))
            is_there = any(ctx.trees.find(workspace.tree, each) for each in inside) or (
                not within(file, workspace.path) and os.path.lexists(file)
            )
            if is_there and all((each.kind, each.name) != ("worktree", name) for each in listed):
                yield GitWork("worktree", name, as_path(record.prefix), 0)


def _work(
    ctx: Context, place: Place, prefix: bytes, git_dir: bytes, known: set[bytes], *, shown: bool
) -> list[GitWork]:
    """`shown`: the workspace's source files have the changes of that repository's HEAD."""
    try:
        with suppress(FileNotFoundError), open(git_dir + b"/" + INHERITED_TIPS, "rb") as file:
            known = known.union(file.read().split())
        if not tips.may_be_own(own := tips.tips_of(git_dir), known):
            return []
        if parent := _parents_repository(ctx, place, prefix):
            known = known.union(tip.id for tip in tips.tips_of(parent.common_dir))
        counted = tips.own_commits(git_dir, own, frozenset(known), parent.objects if parent else None)
    except (CowfsError, OSError):
        return [GitWork("unreadable repository", "", as_path(prefix), 0)]
    work = [
        GitWork(tip.kind, tip.name.decode(errors="replace"), as_path(prefix), count, tip.is_head and shown)
        for tip, count in counted
        if tip.kind != "stash" and tip.kind != "remote"
    ]
    stashes = Counter(tip.kind for tip, _ in counted)["stash"]
    return work + ([GitWork("stash", "stash", as_path(prefix), stashes)] if stashes else [])


def _parents_repository(ctx: Context, place: Place, prefix: bytes) -> Repository | None:
    parent = ctx.lineage.if_there(place.parent) if isinstance(place, Workspace) else place
    if known := parent and ctx.repositories(parent).get(prefix):
        return known if os.path.isdir(known.objects) else None
    path = located(ctx.lineage.root_of(place).layout, prefix)
    with suppress(CowfsError):
        return Repository.at(path) if path else None
    return None


def _changed_git_entries(ctx: Context, workspace: Workspace) -> Iterator[tuple[bytes, Entry]]:
    """Each .git or bare repository in a workspace that is not on record, and whose refs have changed."""
    children, recorded = ctx.trees.children, {record.prefix for record in workspace.repositories}
    stack: list[tuple[bytes, Entry, Entry | None]] = [(b"", workspace.tree, workspace.base)]
    while stack:
        path, directory, inherited = stack.pop()
        for name, entry in children(directory).items():
            before = children(inherited).get(name)
            if before and before.content == entry.content:
                continue
            if name != b".git" and not _is_bare_repository(ctx, entry):
                stack += [(join(path, name), entry, before)] if entry.is_dir and entry.anchored else []
            elif entry.is_dir:
                if any(_content(children(entry).get(n)) != _content(children(before).get(n)) for n in _REFS):
                    yield join(path, name), entry
            elif path not in recorded:
                yield join(path, name), entry


def _is_bare_repository(ctx: Context, entry: Entry) -> bool:
    """Whether it is an ignored bare repository, other than a clone such as package managers make."""
    if not entry.anchored or entry.source_id or not is_git_directory(names := ctx.trees.children(entry)):
        return False
    return b"config" not in names or b"[remote " not in ctx.contents.whole(names[b"config"])


def _content(entry: Entry | None) -> object:
    return entry and entry.content


def _nested_work(ctx: Context, workspace: Workspace, path: bytes, entry: Entry) -> list[GitWork]:
    prefix = split(path)[0] if split(path)[1] == b".git" else path
    if not entry.is_dir:
        # A submodule that the workspace has added. A further worktree is its repository's.
        added = ctx.git.of_workspace(workspace, workspace.tree, workspace.path).get(prefix)
        return _work(ctx, workspace, prefix, added.git_dir, set(), shown=False) if added else []
    is_mounted = ctx.supervisor.running(workspace) is not None
    remembered = _remembered(workspace.id, prefix, entry.content)
    if not remembered or (is_mounted and remembered[0]):
        with _on_disk(ctx, workspace, path, entry, is_mounted) as git_dir:
            work = _work(ctx, workspace, prefix, git_dir, set(), shown=False)
        if any(each.kind == "unreadable repository" for each in work):
            return work
        remembered[:] = [work]
    return remembered[0]


@lru_cache(4096)
def _remembered(workspace: str, prefix: bytes, version: object) -> list[list[GitWork]]:
    """A cell for the last answer about a repository, which spares copying it once its mount is gone."""
    return []


@contextmanager
def _on_disk(
    ctx: Context, workspace: Workspace, inside: bytes, top: Entry, is_mounted: bool
) -> Iterator[bytes]:
    if is_mounted:
        yield join(workspace.path, inside)
        return
    with tempfile.TemporaryDirectory() as directory:
        for path, entry in ctx.trees.walk(top, os.fsencode(directory) + b"/git"):
            if entry.is_dir:
                os.mkdir(path)
            elif entry.is_file and b"/git/lfs/" not in path:
                with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
                    write_sparse(fd, ctx.contents.chunks(entry.content, entry.size))
        yield os.fsencode(directory) + b"/git"


def describe(ctx: Context, place: Place, work: Unpublished) -> str:
    """One line that names the place and its work."""
    root = show(ctx.lineage.root_of(place).path)
    name = f"{place.name} in {root}" if isinstance(place, Workspace) else f"the `cowfs git` history of {root}"
    return f"{name} has {work}"
