"""Taking requests from clients, and seeing that each runs once."""

import errno
import functools
import os
import socket
from contextlib import nullcontext, suppress

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.protocol import requests, streams, wire
from mountd.applying import recover
from mountd.calls import CALL, Call, stored_answer
from mountd.confinement import confine
from mountd.context import Context
from mountd.dispatch import OPERATIONS, REQUEST, WAITING
from mountd.operations import daemon
from mountd.supervisor import ProviderDied

# Replies, for a client that asks again.
_REMEMBERED = 64
_RUNS = 3


class Server:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._running: set[trio.Event] = set()
        self._under_way: dict[str, trio.Event] = {}
        self._recent: dict[str, bytes] = {}
        self._last: trio.SocketStream | None = None
        ctx.doors.answer = self._connection

    async def serve(self, listener: socket.socket) -> None:
        """Until a request to stop ends the process."""
        accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
        await trio.serve_listeners(functools.partial(self._connection, None), [accepting])

    async def _connection(self, door: str | None, stream: trio.SocketStream) -> None:
        answered, id = trio.Event(), None

        async def handle(envelope: wire.Envelope) -> object:
            nonlocal id
            if self._ctx.stopping:
                raise wire.Stopping("mountd is stopping", "try again")
            if envelope.code and not door and self._ctx.upgrades.differs(envelope.code):
                await self._stop(stream, upgrading=True)
                raise wire.Stopping("mountd is making way for other code", "try again")
            request = streams.decode_request(envelope.request, REQUEST)
            if door:
                request = confine(self._ctx, request, door)
            if isinstance(request, requests.StopDaemon):
                return await self._stop(stream, upgrading=False)
            if isinstance(request, requests.Addressed) and request.address.pid is None:
                request = replace(request, address=replace(request.address, pid=streams.peer(stream)[0]))
            self._running.add(answered)
            id = f"{door or ''}/{envelope.id}"
            return wire.Framed(await self._once(Call(id, envelope.deadline), request))

        delivered = await streams.answer(stream, wire.Envelope, handle, limit=wire.MAX_REQUEST)
        if id and delivered and len(self._recent.get(id, b"")) > 1 << 16:
            del self._recent[id]
        self._running.discard(answered)
        answered.set()
        if self._last is stream:
            os._exit(0)

    async def _once(self, call: Call, request: requests.Request) -> bytes:
        while call.id in self._under_way:
            await self._under_way[call.id].wait()
        if call.id in self._recent:
            return self._recent[call.id]
        self._under_way[call.id] = trio.Event()
        CALL.set(call)
        try:
            framed = await self._run(call, request)
        except wire.Stopping:
            raise
        except Exception as error:
            framed = wire.frame_error(streams.explain(error))
        finally:
            call.is_over = True
            self._under_way.pop(call.id).set()
        self._recent[call.id] = framed
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return framed

    async def _run(self, call: Call, request: requests.Request) -> bytes:
        """Again after the death of a provider, as a client would after that of mountd."""
        for _ in range(_RUNS - 1):
            try:
                return await self._attempt(call, request)
            except (ProviderDied, OSError) as error:
                if isinstance(error, OSError) and error.errno not in (errno.ENOTCONN, errno.ECONNABORTED):
                    raise
            await trio.sleep(0.05)
        return await self._attempt(call, request)

    async def _attempt(self, call: Call, request: requests.Request) -> bytes:
        ctx = self._ctx
        if stored := stored_answer(ctx.store, call.id):
            async with ctx.locks.hold(stored.place):
                with suppress(Refused):
                    if ctx.lineage.is_live(stored.place):
                        await ctx.supervisor.revive(stored.place)
                    await recover(ctx, ctx.lineage.place(stored.place))
            return stored.framed
        async with nullcontext() if isinstance(request, WAITING) else ctx.locks.hold():
            return wire.frame_result(await OPERATIONS[type(request)](ctx, request))

    async def _stop(self, stream: trio.SocketStream, *, upgrading: bool) -> object:
        self._ctx.stopping = True
        self._last = stream
        # The next client starts another mountd, which waits for our lock.
        with suppress(FileNotFoundError):
            os.unlink(self._ctx.home.socket)
        for answered in list(self._running):
            await answered.wait()
        return await daemon.stop(self._ctx, upgrading=upgrading)
