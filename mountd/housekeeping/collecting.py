"""gc: marking what is needed beside other work, and deleting the rest in a quiet moment."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from cowfs.errors import Damaged, Fault
from cowfs.protocol import provider as calls
from cowfs.protocol.results import Collected, Collection
from cowfs.root.keeper import total_key
from cowfs.store import reserve
from cowfs.store.store import Table, Write
from cowfs.system.crashes import reach
from mountd import record_copies
from mountd.capturing import present_trees
from mountd.context import Context
from mountd.housekeeping import files
from mountd.housekeeping.expiry import Expiry
from mountd.housekeeping.references import References, live_references
from mountd.housekeeping.thinning import thin

log = logging.getLogger(__name__)


async def collect(ctx: Context, *, dry_run: bool, now: bool, capturing: bool) -> Collection:
    in_thread = trio.to_thread.run_sync
    async with ctx.locks.queue("gc"):
        for name in ctx.lineage.damaged.values():
            raise Damaged(f"gc cannot tell what {name} needs: its record is damaged or missing")
        references = References(ctx)
        # A provider lets go of some scratch files only at a capture.
        await present_trees(ctx, [each.id for each in ctx.lineage.workspaces() if capturing])
        hanging = await _hanging(ctx)
        for id in () if dry_run else {each.id for each in ctx.lineage.workspaces()} - hanging:
            await _thin(ctx, id)
        # The long part, beside other work. What that adds is found again below.
        expiry = await in_thread(partial(Expiry, ctx, now=now))
        await in_thread(references.of_records, lambda *key: key in expiry.gone)
        async with ctx.locks.alone():
            expiry = await in_thread(partial(Expiry, ctx, now=now))
            collected = await _sweep(ctx, references, expiry, hanging, dry_run)
            collected.append(await in_thread(partial(files.dead_mounts, ctx, dry_run=dry_run)))
        async with ctx.locks.hold():
            roots = {root.id for root in ctx.lineage.roots()} - set(expiry.roots if dry_run else ())
            collected.append(await in_thread(partial(files.repack_pools, ctx, roots, dry_run=dry_run)))
        collected.append(await in_thread(partial(files.daemon_log, ctx, dry_run=dry_run)))
        collected.append(await _compact(ctx, dry_run))
    if not dry_run:
        reserve.fill(ctx.store.reserve)
        with suppress(OSError):
            Path(ctx.home.last_gc).touch()
    for each in collected:
        log.info("gc%s: %s: %d, %d bytes", " (dry run)" * dry_run, each.name, each.count, each.bytes)
    for line in () if dry_run else expiry.removed:
        log.info("gc: deleted from the trash: %s", line)
    return Collection(
        collected, sum(each.bytes for each in collected), dry_run, expiry.removed, expiry.spared
    )


async def _hanging(ctx: Context) -> set[str]:
    """The workspaces whose providers do not answer."""
    found = set()

    async def ask(id: str) -> None:
        provider = (workspace := ctx.lineage.if_live(id)) and ctx.supervisor.running(workspace)
        if provider and await provider.ping() is None:
            found.add(id)

    async with trio.open_nursery() as nursery:
        for workspace in ctx.lineage.workspaces():
            nursery.start_soon(ask, workspace.id)
    return found


async def _thin(ctx: Context, id: str) -> None:
    async with ctx.locks.hold(id):
        # On a full disk, or with a damaged generation, the other collectors go on without this one.
        with suppress(Fault):
            if (workspace := ctx.lineage.if_live(id)) and (
                writes := await trio.to_thread.run_sync(thin, ctx, workspace)
            ):
                await ctx.lineage.save(writes=writes)


async def _sweep(
    ctx: Context, references: References, expiry: Expiry, hanging: set[str], dry_run: bool
) -> list[Collected]:
    in_thread = trio.to_thread.run_sync
    scratch = await in_thread(files.scratch_files, ctx)
    await in_thread(references.of_records, lambda *key: key in expiry.gone)
    for workspace in expiry.workspaces:
        live = await live_references(ctx, workspace, hangs=workspace.id in hanging)
        await in_thread(references.of_live, workspace, live)
    for owner, damage in references.damage:
        raise Damaged(f"gc cannot tell what {owner} needs: {damage.cause}")
    if not dry_run:
        await in_thread(_forget, ctx, expiry, references)
        for id in expiry.roots:
            ctx.roots.forget(id)
            ctx.lineage.forget(id)
        for table, key in expiry.gone:
            if table in (Table.RUNS, Table.SESSIONS):
                (ctx.runs if table is Table.RUNS else ctx.sessions).forget(key.decode())
        ctx.forecasts = {}
        ctx.leases.prune(ctx.lineage.is_live)
        reach("gc.expired")
    roots = {root.id for root in ctx.lineage.roots()} - set(expiry.roots)
    collected = [
        *expiry.collected,
        await in_thread(
            partial(files.free_scratch, ctx, scratch, expiry.workspaces, roots, references.scratch, dry_run)
        ),
        await in_thread(partial(files.run_logs, ctx, expiry.runs, dry_run=dry_run)),
        await in_thread(partial(files.unneeded_pools, ctx, roots, dry_run=dry_run)),
        await in_thread(partial(_objects, ctx, references, roots, dry_run=dry_run)),
    ]
    if not dry_run:
        files.remove_empty_directories(ctx.home.workspaces, {each.id for each in expiry.workspaces})
        reach("gc.swept")
    return collected


def _forget(ctx: Context, expiry: Expiry, references: References) -> None:
    record_copies.remove(
        ctx.home, (key.decode() for table, key in expiry.gone if table in (Table.ROOTS, Table.WORKSPACES))
    )
    unnamed = [
        (Table.GENERATIONS, key)
        for key, _ in ctx.store.items(Table.GENERATIONS)
        if key not in references.generations
    ]
    ctx.store.commit_anyway((table, key, None) for table, key in (*expiry.gone, *unnamed))


def _objects(ctx: Context, references: References, roots: set[str], *, dry_run: bool) -> Collected:
    needed, totals = set(references.objects), Counter(dict.fromkeys(roots, 0))
    writes: list[Write] = []
    for key, digest in ctx.store.items(Table.KEPT):
        if key in references.kept:
            needed.add(digest)
            root, _, size, *_ = key.decode().split()
            totals[root] += int(size)
        else:
            writes.append((Table.KEPT, key, None))
    garbage = {digest: size for digest, size in ctx.store.sizes().items() if digest not in needed}
    if not dry_run:
        writes += [(Table.KEPT, total_key(root), b"%d" % total) for root, total in totals.items()]
        ctx.store.commit_anyway(writes)
        ctx.store.delete(list(garbage))
    return Collected("objects", len(garbage), sum(garbage.values()))


async def _compact(ctx: Context, dry_run: bool) -> Collected:
    freed = await trio.to_thread.run_sync(partial(ctx.store.compact, dry_run=dry_run))
    for workspace in ctx.lineage.workspaces() if freed and not dry_run else ():
        if provider := ctx.supervisor.running(workspace):
            # One that does not answer follows at its next read.
            with trio.move_on_after(1), suppress(Fault):
                await provider.call(calls.FollowStore(), type(None))
    return Collected("database", int(freed > 0), freed)
