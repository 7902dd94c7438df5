"""Carrying a plan out on roots or a mount: staging it, checking the target, and deciding."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import trio
from msgspec.structs import replace

from cowfs.apply import applier
from cowfs.apply.staging import staging_names
from cowfs.commits.move import Move
from cowfs.errors import Conflicted, Refused
from cowfs.merge.plan import Step
from cowfs.paths import is_reserved, join, show
from cowfs.protocol.results import Conflict
from cowfs.store.store import Table, Write
from cowfs.system.crashes import reach
from cowfs.tree.contents import Lost
from cowfs.tree.entry import InRoot
from mountd.calls import check_deadline, current_call
from mountd.containment import check_contained
from mountd.context import Context
from mountd.finishing import finish, plan_record, written_repositories
from mountd.git_rest import GitRest
from mountd.records import Pending, Place, Root, Workspace, as_path
from mountd.staging import stage, swap_unseen, unstage


async def apply(
    ctx: Context,
    target: Place,
    steps: list[Step],
    operation: str,
    workspace: Workspace | None,
    writes: Sequence[Write],
    rest: GitRest,
    moves: Sequence[Move] = (),
) -> None:
    """Run `steps` on `target`, and save it, `workspace` and `writes`: all of it or none.

    Raises applier.Moved or GitAtWork, with nothing changed, if the target is not what the steps expect.
    """
    if isinstance(target, Root) and (bad := next((s.path for s in steps if is_reserved(s.path)), None)):
        raise Refused(f"cowfs never writes {show(bad)}", "take it out of the workspace's git index")
    if moves:
        await trio.to_thread.run_sync(check_contained, ctx.home, target)
    before = workspace and ctx.lineage.workspace_even_if_trashed(workspace.id)
    assert target.tree
    generation, call = ctx.history.generation(target, target.tree), current_call()
    shares = [share for share in _shares(ctx, target, steps) if share[2] or moves]
    decided: list[tuple[bytes, Place, Pending]] = []
    with ExitStack() as locks:
        try:
            for _, place, own in shares:
                entries = await trio.to_thread.run_sync(applier.entries_to_stage, own)
                await stage(ctx, place, staging_names(place.id)[0], own, entries)
            if isinstance(target, Root):
                writes = [*writes, *await trio.to_thread.run_sync(_keep_displaced, ctx, steps)]
            reach("apply.staged")
            repositories = written_repositories(ctx, target, steps, moves)
            await trio.to_thread.run_sync(locks.enter_context, rest.shutting_out(repositories))
            for prefix, place, own in shares:
                decision = await _verify(ctx, prefix, place, own, operation)
                pending = Pending(decision, generation, before, list(moves), call.id if call else None)
                decided.append((prefix, place, pending))
            reach("apply.verified")
            check_deadline()
            plans = [plan_record(place, pending) for _, place, pending in decided]
            await ctx.lineage.save(target, *filter(None, [workspace]), writes=[*writes, *plans], quiet=True)
        except BaseException:
            with trio.CancelScope(shield=True):
                for _, place, _ in shares:
                    with suppress(OSError):
                        await unstage(place)
            raise
        reach("apply.decided")
        try:
            outcomes = [(top, await finish(ctx, place, each)) for top, place, each in decided]
        finally:
            # Only now are the files there for whoever hears of it.
            ctx.lineage.announce(writes)
    if doubtful := [join(top, path) for top, outcome in outcomes for path in outcome.doubtful]:
        raise Conflicted(
            f"someone changed {show(doubtful[0])} just then, so not all changes are in",
            "nothing is recorded as merged; run the command again",
            [Conflict(as_path(path), "concurrent edit") for path in doubtful],
        )
    if set_aside := [join(top, path) for top, outcome in outcomes for path in outcome.set_aside]:
        raise Conflicted(
            f"the changes are in, but someone wrote to the same files just then: see {show(set_aside[0])}",
            "merge each file that was set aside into the one of the same name, then delete it",
            [Conflict(as_path(path), "concurrent edit") for path in set_aside],
            operation,
        )


def _shares(ctx: Context, target: Place, steps: list[Step]) -> list[tuple[bytes, Place, list[Step]]]:
    """Each directory to be written: where it is in the tree, and the steps as seen from its own top."""
    if isinstance(target, Workspace) or not target.several:
        return [(b"", target, steps)]
    by_prefix: dict[bytes, list[Step]] = {}
    for step in steps:
        prefix, _, path = step.path.partition(b"/")
        if path:
            by_prefix.setdefault(prefix, []).append(replace(step, path=path))
    parts = ctx.lineage.parts_of(target)
    return [(prefix, parts[prefix], own) for prefix, own in by_prefix.items()]


def _keep_displaced(ctx: Context, steps: list[Step]) -> list[Write]:
    """An ignored file has no other copy for `undo` or for the workspaces that still show it."""
    writes: list[Write] = []
    for content in (step.old.content for step in steps if step.old):
        if isinstance(content, InRoot) and ctx.contents.at_risk(content):
            # Then it has changed, which the applier will find.
            with suppress(Lost):
                writes.append((Table.KEPT, content.kept_key, ctx.contents.keep(content)))
    return writes


async def _verify(
    ctx: Context, prefix: bytes, place: Place, steps: list[Step], operation: str
) -> applier.Decision:
    staging = staging_names(place.id)[0]
    checked = await swap_unseen(ctx, place, staging, steps, only_check=True)
    try:
        return await trio.to_thread.run_sync(applier.verify, place.path, staging, steps, operation, checked)
    except applier.Moved as moved:
        raise applier.Moved([join(prefix, path) for path in moved.paths]) from None
    except FileNotFoundError:
        raise applier.Moved([join(prefix, staging)]) from None
