"""What publish and rebase share."""

import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from cowfs.apply.applier import Moved
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Plan
from cowfs.paths import show
from cowfs.tree.entry import Entry
from cowfs.tree.relocation import relocate
from mountd import reporting
from mountd.context import Context
from mountd.records import Place, Workspace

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


async def as_seen_from(ctx: Context, tree: Entry, origin: Place, target: Place) -> Entry:
    """So that a source file that a merge carries over, such as a symlink, does not lead back."""
    move = partial(relocate, ctx.trees, ctx.contents, tree, origin.path, target.path, source_only=True)
    return (await trio.to_thread.run_sync(move)).tree


def check_obstacles(plan: Plan, target: Place, action: str) -> None:
    """No merge carries ignored files, so no rebase could resolve these."""
    if obstacles := [clash for clash in plan.conflicts if clash.kind == "obstacle"]:
        raise Conflicted(
            f"cannot {action}: {reporting.describe(obstacles)}",
            f"move it away in {show(target.path)} and try again; nothing was changed",
            reporting.conflicts(plan.conflicts),
        )


def check_no_conflicts(workspace: Workspace, verb: str) -> None:
    if workspace.rebasing:
        raise Refused(
            f"cannot {verb} {workspace.name}: its last rebase left conflicts",
            f"resolve them and run `cowfs rebase {workspace.name} --continue`, or use --abort",
        )


def check_mergeable(ctx: Context, workspace: Workspace, verb: str) -> None:
    check_no_conflicts(workspace, verb)
    root = ctx.lineage.root_of(workspace)
    if workspace.parent == root.id and not ctx.roots.is_original(workspace):
        mount = shlex.quote(show(workspace.path))
        raise Refused(
            f"cannot {verb} {workspace.name}: {show(root.path)} was removed or replaced since the fork",
            f"move it back, or in another checkout run `cowfs -C {mount} diff | git apply`",
        )
