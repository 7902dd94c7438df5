"""What publish and rebase share."""

import shlex
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

import trio

from cowfs.apply.applier import Moved
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Plan
from cowfs.paths import Layout, abridged, located, show
from cowfs.relocation.rewriting import relocate
from cowfs.system.linux import PATH_MAX
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.context import Context
from mountd.records import Place, Root, Workspace

T = TypeVar("T")

_ATTEMPTS = 8


async def until_still(attempt: Callable[[list[bytes]], Awaitable[T]]) -> T:
    """Merge again while the target moves. `attempt` is told which paths to look at afresh."""
    moved: list[bytes] = []
    for _ in range(_ATTEMPTS):
        try:
            return await attempt(moved)
        except Moved as error:
            moved = [*moved, *error.paths]
    raise Refused(
        f"{show(moved[-1])} keeps changing, or a process has it open for writing",
        "stop what is writing to it and try again; nothing was changed",
    )


async def as_seen_from(
    ctx: Context, tree: Entry, origin: Layout, target: Place, *, ignored: bool = False
) -> Entry:
    """So that a file that a merge carries over, such as a symlink, does not lead back."""
    move = partial(relocate, ctx.trees, ctx.contents, tree, origin, target.layout, source_only=not ignored)
    return (await trio.to_thread.run_sync(move)).tree


def check_obstacles(plan: Plan, target: Place, action: str) -> None:
    if obstacles := [clash for clash in plan.conflicts if clash.blocks]:
        raise Conflicted(
            f"cannot {action}: {reporting.describe(obstacles)}",
            f"move it away in {show(target.path)} and try again; nothing was changed",
            reporting.conflicts(plan.conflicts),
        )


def check_lengths(root: Root, paths: Iterable[bytes], action: str) -> None:
    """Neither git nor cowfs could read a longer path in the root."""
    for path in paths:
        if len(located(root.layout, path) or b"") >= PATH_MAX:
            raise Refused(
                f"cannot {action}: in the root, {abridged(path)} would be longer than {PATH_MAX - 1:,} bytes",
                "shorten that path, or delete it; nothing was changed",
            )


def check_no_conflicts(ctx: Context, place: Place, action: str) -> None:
    for each in ctx.lineage.sharing(place) if isinstance(place, Root) else [ctx.lineage.workspace(place.id)]:
        if unresolved := each.unresolved:
            name = each.name if isinstance(each, Workspace) else show(each.path)
            command = f"cowfs rebase {name}" if unresolved.verb == "rebase" else "cowfs git merge"
            raise Refused(
                f"cannot {action}: the last {unresolved.verb} left conflicts in {name}",
                f"resolve them and run `{command} --continue` there, or use --abort",
            )


def check_mergeable(ctx: Context, workspace: Workspace, verb: str) -> None:
    for place in (workspace, ctx.lineage.place(workspace.parent)):
        check_no_conflicts(ctx, place, f"{verb} {workspace.name}")
    check_same_roots(ctx, workspace, verb)


def check_same_roots(ctx: Context, workspace: Workspace, verb: str) -> None:
    if workspace.parent == workspace.root and (path := ctx.roots.replaced(workspace)):
        mount = shlex.quote(show(workspace.path))
        raise Refused(
            f"cannot {verb} {workspace.name}: {show(path)} was removed or replaced since the fork",
            f"move it back, or in another checkout run `cowfs -C {mount} diff | git apply`",
        )


def check_whole(ctx: Context, workspace: Workspace, verb: str) -> None:
    """Renaming the directory of one of several roots must not read as deleting all its files."""
    for prefix in workspace.layout:
        if not ((found := ctx.trees.find(workspace.tree, prefix)) and found.is_dir):
            raise Refused(
                f"cannot {verb} {workspace.name}: its directory {show(prefix)} is gone, and that is a root",
                f"put it back, or see `cowfs log {workspace.name}` and `cowfs restore`",
            )
