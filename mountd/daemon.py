"""mountd's life: open the store, bring the mounts back, serve until told to stop."""

import gc
import logging
import os
import shutil
import tempfile
from contextlib import suppress

import trio

from cowfs.errors import Damaged
from cowfs.home import Home
from cowfs.protocol import streams, wire
from cowfs.store.database import check_readable
from cowfs.store.store import FORMAT, Store
from cowfs.system.linux import opened
from cowfs.system.service import configure_service
from mountd.context import Context
from mountd.discarding import discard_ownerless, discard_with_its_owner
from mountd.finishing import recover
from mountd.following import start_following
from mountd.housekeeping.schedule import capture_wasteful_journals, collect_as_it_grows, collect_now_and_then
from mountd.housekeeping.setting_aside import set_the_store_aside
from mountd.location import check_location, leave_with_the_home
from mountd.migration import migrate
from mountd.records import Root, Workspace
from mountd.server import Server
from mountd.spare import Spare
from mountd.watchdog import watch_providers

log = logging.getLogger(__name__)

# Requests wait for the mounts to come back, until none has for this long. A slow one goes on behind them.
_RESTORE_WAIT = 1.5


def run(home: Home, spare: Spare, report: int, *, repairing: bool) -> None:
    configure_service()
    gc.freeze()
    try:
        repairs = _set_aside_if_unreadable(home) if repairing else []
        store = _open(home)
    except Exception as error:
        os.write(report, wire.frame_error(streams.explain(error)))
        return
    tempfile.tempdir = home.temporary
    trio.run(_serve, home, store, spare, report, repairs)


def _set_aside_if_unreadable(home: Home) -> list[str]:
    try:
        if os.path.exists(home.store):
            check_readable(home.store)
    except Damaged:
        return set_the_store_aside(home)
    return []


def _open(home: Home) -> Store:
    store = Store(home.store, writable=True)
    for directory in (home.temporary, home.mounts, home.workspaces, home.mailbox, home.runs, home.records):
        os.makedirs(directory, exist_ok=True)
    if store.format < FORMAT:
        migrate(home, store)
    check_location(home)
    # Not the directory itself: on a full disk there might be no making it again.
    for entry in os.scandir(home.temporary):
        (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    return store


async def _serve(home: Home, store: Store, spare: Spare, report: int, repairs: list[str]) -> None:
    # Operations hold threads while they wait for mounts, whose providers need none of ours.
    trio.to_thread.current_default_thread_limiter().total_tokens = 256
    async with trio.open_nursery() as nursery:
        ctx = Context(home, store, spare, nursery)
        ctx.repairs += repairs
        listener, hooks = streams.listen(home.socket), streams.listen(home.hook_socket)
        # Whoever started us may have been interrupted, while others wait.
        with suppress(BrokenPipeError):
            os.write(report, wire.frame_result(os.getpid()))
        os.close(report)
        # Our standard input was the lock that kept other clients from starting a second mountd.
        with opened(os.devnull) as nothing:
            os.dup2(nothing, 0)
        server = Server(ctx)
        nursery.start_soon(watch_providers, ctx)
        nursery.start_soon(leave_with_the_home, home, ctx.runs)
        for chore in (collect_now_and_then, collect_as_it_grows, capture_wasteful_journals):
            nursery.start_soon(chore, ctx)
        await _restore_all(ctx)
        in_use = ctx.lineage.in_use()
        for root in ctx.lineage.roots():
            if root.id in in_use and not root.several:
                nursery.start_soon(ctx.roots.resume_keeping, root.id)
        for workspace in ctx.lineage.workspaces():
            ctx.doors.reopen(workspace.id)
            start_following(ctx, workspace)
            nursery.start_soon(discard_with_its_owner, ctx, workspace.id)
        await server.serve(listener, hooks)


async def _restore_all(ctx: Context) -> None:
    places = ctx.lineage.places()
    done = trio.Semaphore(0)

    async def restore(place: Root | Workspace) -> None:
        await _restore(ctx, place)
        done.release()

    for place in places:
        ctx.nursery.start_soon(restore, place)
    with suppress(trio.TooSlowError):
        for _ in places:
            with trio.fail_after(_RESTORE_WAIT):
                await done.acquire()


async def _restore(ctx: Context, place: Root | Workspace) -> None:
    try:
        async with ctx.locks.hold(place.id):
            if isinstance(place, Workspace):
                if place.owner and not place.owner.is_alive:
                    await discard_ownerless(ctx, place)
                if not place.mounted or not ctx.lineage.is_live(place.id):
                    return
                await ctx.supervisor.provider(place)
            await recover(ctx, place, tidy=True)
    except Exception as error:
        log.warning("cannot restore %s: %s", place.id, streams.explain(error))
