import logging
import os
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from cowfs.crashes import reach
from cowfs.errors import Damaged, Fault
from cowfs.protocol import provider as calls
from cowfs.protocol.requests import Gc, GetDaemon
from cowfs.protocol.results import Collected, Collection
from cowfs.protocol.streams import explain
from cowfs.root.keeper import total_key
from cowfs.store import reserve
from cowfs.store.store import Table, Write
from mountd.capturing import present_trees
from mountd.context import Context
from mountd.housekeeping import files
from mountd.housekeeping.expiry import Expiry
from mountd.housekeeping.references import References, live_references
from mountd.operations import daemon

log = logging.getLogger(__name__)

_INTERVAL = 6 * 3600
_AFTER_A_START = 300


async def gc(ctx: Context, request: Gc) -> Collection:
    in_thread, dry_run = trio.to_thread.run_sync, request.dry_run
    async with ctx.locks.queue("gc"):
        references = References(ctx)
        # A provider lets go of some scratch files only at a capture.
        await present_trees(ctx, [each.id for each in ctx.lineage.workspaces() if not dry_run])
        hanging = {
            each.pid for each in (await daemon.status(ctx, GetDaemon())).providers if each.requests is None
        }
        # The long part, beside other work. What that adds is found again below.
        expiry = await in_thread(partial(Expiry, ctx, now=request.now))
        await in_thread(references.of_records, lambda *key: key in expiry.gone)
        async with ctx.locks.alone():
            collected = await _collect(ctx, references, request, hanging)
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
    return Collection(collected, sum(each.bytes for each in collected), dry_run)


async def _collect(ctx: Context, references: References, request: Gc, hanging: set[int]) -> list[Collected]:
    in_thread, dry_run = trio.to_thread.run_sync, request.dry_run
    expiry = await in_thread(partial(Expiry, ctx, now=request.now))
    scratch = await in_thread(files.scratch_files, ctx)
    await in_thread(references.of_records, lambda *key: key in expiry.gone)
    for workspace in expiry.workspaces:
        hangs = bool((provider := ctx.supervisor.running(workspace)) and provider.pid in hanging)
        await in_thread(references.of_live, workspace, await live_references(ctx, workspace, hangs=hangs))
    for owner, damage in references.damage:
        raise Damaged(f"gc cannot tell what {owner} needs: {damage.cause}")
    if not dry_run:
        await in_thread(ctx.store.commit_anyway, [(table, key, None) for table, key in expiry.gone])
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
    unneeded = files.unneeded_scratch(ctx, scratch, expiry.workspaces, roots, references.scratch)
    collected = [
        *expiry.collected,
        await in_thread(partial(files.remove, "scratch files", unneeded, dry_run=dry_run)),
        await in_thread(partial(files.run_logs, ctx, expiry.runs, dry_run=dry_run)),
        await in_thread(partial(files.unneeded_pools, ctx, roots, dry_run=dry_run)),
        await in_thread(partial(_objects, ctx, references, roots, dry_run=dry_run)),
    ]
    if not dry_run:
        files.remove_empty_directories(ctx.home.workspaces, {each.id for each in expiry.workspaces})
        reach("gc.swept")
    return collected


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


async def collect_now_and_then(ctx: Context) -> None:
    while True:
        last = os.path.getmtime(ctx.home.last_gc) if os.path.exists(ctx.home.last_gc) else 0
        await trio.sleep(min(max(last + _INTERVAL - time.time(), _AFTER_A_START), _INTERVAL))
        try:
            await gc(ctx, Gc(dry_run=False, now=False))
        except Exception as error:
            log.warning("gc failed: %s", explain(error))
            await trio.sleep(_INTERVAL)
