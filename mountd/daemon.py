"""mountd's life: open the store, bring the mounts back, serve until told to stop."""

import gc
import logging
import os
import shutil
import tempfile

import trio

from cowfs.home import Home
from cowfs.process import configure_service
from cowfs.protocol import streams, wire
from cowfs.store.store import Store
from mountd.applying import recover
from mountd.context import Context
from mountd.discarding import discard_with_its_owner
from mountd.following import start_following
from mountd.records import Root, Workspace
from mountd.server import Server
from mountd.spare import Spare

log = logging.getLogger(__name__)

# Requests wait this long for the mounts to come back; a slow one goes on in the background.
_RESTORE_WAIT = 10


def run(home: Home, spare: Spare, report: int) -> None:
    configure_service()
    gc.freeze()
    try:
        store = Store(home.store, writable=True)
        shutil.rmtree(home.temporary, ignore_errors=True)
        for directory in (home.temporary, home.mounts, home.workspaces):
            os.makedirs(directory, exist_ok=True)
    except Exception as error:
        os.write(report, wire.frame_error(streams.explain(error)))
        return
    tempfile.tempdir = home.temporary
    trio.run(_serve, home, store, spare, report)


async def _serve(home: Home, store: Store, spare: Spare, report: int) -> None:
    # Operations hold threads while they wait for mounts, whose providers need none of ours.
    trio.to_thread.current_default_thread_limiter().total_tokens = 256
    async with trio.open_nursery() as nursery:
        ctx = Context(home, store, spare, nursery)
        listener = streams.listen(home.socket)
        os.write(report, wire.frame_result(os.getpid()))
        os.close(report)
        server = Server(ctx)
        with trio.move_on_after(_RESTORE_WAIT):
            await _restored(ctx, nursery).wait()
        for workspace in ctx.lineage.workspaces():
            ctx.doors.reopen(workspace.id)
            start_following(ctx, workspace)
            nursery.start_soon(discard_with_its_owner, ctx, workspace.id)
        await server.serve(listener)


def _restored(ctx: Context, nursery: trio.Nursery) -> trio.Event:
    done = trio.Event()

    async def restore_all() -> None:
        async with trio.open_nursery() as each:
            for place in ctx.lineage.places():
                each.start_soon(_restore, ctx, place)
        done.set()
        in_use = ctx.lineage.in_use()
        for root in ctx.lineage.roots():
            if root.id in in_use and not root.several:
                nursery.start_soon(ctx.roots.resume_keeping, root.id)

    nursery.start_soon(restore_all)
    return done


async def _restore(ctx: Context, place: Root | Workspace) -> None:
    try:
        async with ctx.locks.hold(place.id):
            if isinstance(place, Workspace):
                if not place.mounted:
                    return
                await ctx.supervisor.provider(place)
            await recover(ctx, place, tidy=True)
    except Exception as error:
        log.warning("cannot restore %s: %s", place.id, streams.explain(error))
