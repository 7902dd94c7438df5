"""Taking requests from clients, and seeing that each runs once."""

import errno
import functools
import os
import socket
from contextlib import nullcontext, suppress
from typing import Any

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.protocol import requests, streams, wire
from cowfs.system import limits
from mountd.calls import CALL, Call, stored_answer
from mountd.confinement import MAILBOX, confine
from mountd.context import Context
from mountd.dispatch import OPERATIONS, REQUEST, WAITING
from mountd.finishing import recover
from mountd.git_rest import CALLER, once_git_rests
from mountd.hosts.hooks import answer_hook
from mountd.mailbox import serve_mailbox
from mountd.operations import daemon
from mountd.supervisor import ProviderDied

# Replies, for a client that asks again.
_REMEMBERED, _LARGE = 64, 1 << 16
_RUNS = 3


class Server:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._running: set[trio.Event] = set()
        self._under_way: dict[str, trio.Event] = {}
        self._recent: dict[str, bytes] = {}
        self._last: trio.SocketStream | None = None
        ctx.doors.answer = self._connection

    async def serve(self, listener: socket.socket, hooks: socket.socket) -> None:
        """Until a request to stop ends the process."""
        self._ctx.nursery.start_soon(serve_mailbox, self._ctx.home, self._letter)
        self._ctx.nursery.start_soon(streams.serve, hooks, self._hook)
        await streams.serve(listener, functools.partial(self._connection, None))

    async def _connection(self, door: str | None, stream: trio.SocketStream) -> None:
        answered = trio.Event()

        async def handle(envelope: wire.Envelope) -> object:
            self._check_running()
            is_outdone = envelope.code and (
                self._ctx.upgrades.differs(envelope.code) or limits.are_wider(envelope.limits)
            )
            if is_outdone and not door:
                await self._stop(stream, upgrading=True)
                self._check_running()
            request = streams.decode_request(envelope.request, REQUEST)
            if isinstance(request, requests.StopDaemon) and not door:
                return await self._stop(stream, upgrading=False)
            self._running.add(answered)
            return wire.Framed(await self._once(envelope, request, door, streams.peer(stream)[0]))

        await streams.answer(stream, wire.Envelope, handle, limit=wire.MAX_REQUEST)
        self._running.discard(answered)
        answered.set()
        if self._last is stream:
            os._exit(0)

    async def _letter(self, body: bytes) -> bytes:
        """Raises Stopping: the next mountd then finds it."""
        self._check_running()
        self._running.add(answered := trio.Event())
        try:
            envelope = streams.decode_request(body, wire.Envelope)
            return await self._once(
                envelope, streams.decode_request(envelope.request, REQUEST), MAILBOX, None
            )
        except Refused as error:
            return wire.frame_error(error)
        finally:
            self._running.discard(answered)
            answered.set()

    async def _hook(self, stream: trio.SocketStream) -> None:
        if not self._ctx.stopping:
            self._running.add(answered := trio.Event())
            await answer_hook(self._ctx, stream)
            self._running.discard(answered)
            answered.set()

    def _check_running(self) -> None:
        if self._ctx.stopping:
            raise wire.Stopping("mountd is stopping", "try again")

    async def _once(
        self, envelope: wire.Envelope, request: requests.Request[Any], door: str | None, pid: int | None
    ) -> bytes:
        call = Call(f"{door or ''}/{envelope.id}", envelope.deadline)
        while call.id in self._under_way:
            await self._under_way[call.id].wait()
        if call.id in self._recent:
            return self._recent[call.id]
        self._under_way[call.id] = trio.Event()
        CALL.set(call)
        try:
            request = await confine(self._ctx, request, door) if door else request
            if isinstance(request, requests.Addressed) and request.address.pid is None:
                request = replace(request, address=replace(request.address, pid=pid))
            CALLER.set(pid)
            framed = await once_git_rests(functools.partial(self._run, call, request))
        except wire.Stopping:
            raise
        except Exception as error:
            framed = wire.frame_error(streams.explain(error))
        finally:
            call.is_over = True
            self._under_way.pop(call.id).set()
        # A large one only tells, or is stored with its change.
        if len(framed) < _LARGE:
            self._recent[call.id] = framed
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return framed

    async def _run(self, call: Call, request: requests.Request[Any]) -> bytes:
        """Again after the death of a provider, as a client would after that of mountd."""
        for _ in range(_RUNS - 1):
            try:
                return await self._attempt(call, request)
            except (ProviderDied, OSError) as error:
                if isinstance(error, OSError) and error.errno not in (errno.ENOTCONN, errno.ECONNABORTED):
                    raise
            await trio.sleep(0.05)
        return await self._attempt(call, request)

    async def _attempt(self, call: Call, request: requests.Request[Any]) -> bytes:
        ctx = self._ctx
        if stored := stored_answer(ctx.store, call.id):
            async with ctx.locks.hold(stored.place):
                if ctx.lineage.is_live(stored.place):
                    with suppress(Refused):
                        await ctx.supervisor.revive(stored.place)
                if place := ctx.lineage.if_there(stored.place):
                    await recover(ctx, place)
            # A plan that could not be finished takes its answer back.
            if stored_answer(ctx.store, call.id):
                return stored.framed
        async with nullcontext() if isinstance(request, WAITING) else ctx.locks.hold():
            return wire.frame_result(await OPERATIONS[type(request)](ctx, request))

    async def _stop(self, stream: trio.SocketStream, *, upgrading: bool) -> object:
        self._ctx.stopping = True
        self._ctx.feed.grew.unpark_all()
        self._last = stream
        # The next client starts another mountd, which waits for our lock.
        for path in (self._ctx.home.socket, self._ctx.home.hook_socket):
            with suppress(FileNotFoundError):
                os.unlink(path)
        for answered in list(self._running):
            await answered.wait()
        return await daemon.stop(self._ctx, upgrading=upgrading)
