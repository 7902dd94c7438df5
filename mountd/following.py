"""Followers: workspaces that rebase by themselves once their parent has moved and they are idle."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from cowfs.errors import Conflicted, CowfsError, Fault
from cowfs.paths import show
from cowfs.protocol import provider as calls
from cowfs.protocol.streams import explain
from mountd.calls import CALL
from mountd.capturing import capture_place, heads_of
from mountd.context import Context
from mountd.git_checks import check_parent
from mountd.git_rest import CALLER, git_rests
from mountd.merging import check_mergeable
from mountd.rebasing import rebase_onto
from mountd.records import Workspace

# So that a save of many files, or a build, is followed in few steps.
_PAUSE = 0.2
_LONGEST_RETRY = 5.0
_LONG_STREAK, _RESTS_PER_WORK = 5, 8
# After a remount, the task from before it may still be waiting.
_LATEST: dict[str, "_Follower"] = {}
Wait = Callable[[], Awaitable[object]]


def start_following(ctx: Context, workspace: Workspace) -> None:
    if workspace.follow and workspace.mounted:
        ctx.followers[workspace.id] = None
        ctx.nursery.start_soon(_Follower(ctx, workspace).run)


class _Follower:
    def __init__(self, ctx: Context, workspace: Workspace) -> None:
        self._ctx = ctx
        self._id = workspace.id
        self._parent = workspace.parent
        self._followed: object = None
        self._retry = _PAUSE
        # How many rebases in a row were each needed as soon as the one before was over.
        self._streak = 0
        _LATEST[workspace.id] = self

    async def run(self) -> None:
        ctx = self._ctx
        CALL.set(None)
        CALLER.set(None)
        await trio.sleep(_PAUSE)
        while self._is_on:
            if leases := ctx.leases.on(self._id):
                ctx.followers[self._id] = f"{show(leases[0].purpose)} has a lease on it"
            else:
                began = trio.current_time()
                waits, timeout = await self._catch_up()
                ended = trio.current_time()
                await _first_of(waits, timeout)
                self._streak = self._streak + 1 if trio.current_time() - ended < _PAUSE else 0
                if self._streak > _LONG_STREAK:
                    # A log that never stops growing must not keep a core busy.
                    await trio.sleep(min(_RESTS_PER_WORK * (ended - began), _LONGEST_RETRY))
            await trio.sleep(_PAUSE)
        if _LATEST.get(self._id) is self:
            del ctx.followers[self._id], _LATEST[self._id]

    @property
    def _is_on(self) -> bool:
        workspace = self._ctx.lineage.if_live(self._id)
        return bool(
            workspace and workspace.mounted and not self._ctx.stopping and _LATEST.get(self._id) is self
        )

    async def _catch_up(self) -> tuple[list[Wait], float]:
        """What to wait for before the next try, and for how long."""
        ctx, waits = self._ctx, self._ctx.roots.changes(self._parent)
        try:
            async with ctx.hold_with_parent(ctx.lineage.workspace(self._id)):
                if ctx.leases.on(self._id) or not self._is_on:
                    return [], 0
                await self._rebase()
                ctx.followers[self._id], self._retry = None, _PAUSE
                return waits + self._writes(self._parent), math.inf
        except Exception as error:
            await self._stay(explain(error))
            if isinstance(error, Conflicted):
                return waits + self._writes(self._parent) + self._writes(self._id), math.inf
            # No event tells when git ends a merge, or a writer closes its file.
            self._retry = min(2 * self._retry, _LONGEST_RETRY)
            return waits, self._retry

    async def _rebase(self) -> None:
        ctx, child = self._ctx, self._ctx.lineage.workspace(self._id)
        check_mergeable(ctx, child, "rebase")
        rest = await git_rests(ctx, ctx.lineage.place(self._parent), child)
        parent, tree = await capture_place(ctx, self._parent)
        # An undone rebase so stays undone until the parent moves again.
        state = tree.source_id, await heads_of(ctx, parent)
        if state != self._followed:
            await trio.to_thread.run_sync(check_parent, ctx, child, "rebase")
            await rebase_onto(ctx, self._id, parent, rest, automatic=True)
            self._followed = state

    async def _stay(self, error: CowfsError) -> None:
        ctx = self._ctx
        if (child := ctx.lineage.if_live(self._id)) and ctx.followers.get(self._id) != error.cause:
            ctx.followers[self._id] = error.cause
            if isinstance(error, Conflicted):
                generation, write = ctx.history.stored_generation(child)
                event = ctx.history.event(child, "stay", generation, None, error.cause, automatic=True)
                with suppress(Fault):
                    async with ctx.locks.hold():
                        if ctx.lineage.if_live(self._id) is child:
                            await ctx.lineage.save(writes=[write, event], anyway=True)

    def _writes(self, id: str) -> list[Wait]:
        """To a workspace since its last capture."""
        workspace = self._ctx.lineage.if_live(id)
        if workspace is None:
            return []
        provider = self._ctx.supervisor.running(workspace)

        async def written() -> None:
            assert provider
            with suppress(Fault):
                await provider.call(calls.AwaitWrite(workspace.segment), type(None))

        return [written if provider else partial(trio.sleep, _LONGEST_RETRY)]


async def _first_of(waits: list[Wait], timeout: float) -> None:
    async def run(wait: Wait) -> None:
        await wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = timeout
        for wait in (*waits, trio.sleep_forever):
            nursery.start_soon(run, wait)
