"""Taking requests from clients and handing each to its operation."""

import functools
import operator
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from msgspec.structs import replace

from cowfs.protocol import requests, results, streams, wire
from mountd.confinement import confine
from mountd.context import Context
from mountd.operations import (
    agents,
    approve,
    capture,
    daemon,
    diff,
    discard,
    enclose,
    fork,
    git,
    lease,
    log,
    mount,
    publish,
    publish_branch,
    rebase,
    resolve,
    restore,
    status,
    undo,
)

_OPERATIONS: dict[type[requests.Request], Callable[[Context, Any], Awaitable[object]]] = {
    requests.AfterGit: git.after,
    requests.BeforeGit: git.before,
    requests.Capture: capture.capture,
    requests.Discard: discard.discard,
    requests.Enclose: enclose.enclose,
    requests.Fork: fork.fork,
    requests.GetDaemon: daemon.status,
    requests.GetDiff: diff.diff,
    requests.GetLog: log.log,
    requests.GetMerging: git.merging,
    requests.GetStatus: status.status,
    requests.ListAgents: agents.agents,
    requests.Locate: mount.locate,
    requests.Mount: mount.mount,
    requests.Own: discard.own,
    requests.Publish: publish.publish,
    requests.PublishBranch: publish_branch.publish_branch,
    requests.Rebase: rebase.rebase,
    requests.ReleaseLease: lease.release,
    requests.Resolve: resolve.resolve,
    requests.Restore: restore.restore,
    requests.Review: approve.review,
    requests.TakeLease: lease.take,
    requests.Undo: undo.undo,
    requests.Unmount: mount.unmount,
}
_REQUEST = functools.reduce(operator.or_, _OPERATIONS, requests.StopDaemon)


class Server:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._running: set[trio.Event] = set()
        ctx.doors.answer = self._connection

    async def serve(self, listener: socket.socket) -> None:
        """Until a request to stop ends the process."""
        accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
        await trio.serve_listeners(functools.partial(self._connection, None), [accepting])

    async def _connection(self, door: str | None, stream: trio.SocketStream) -> None:
        answered = trio.Event()
        last = False

        async def handle(request: requests.Request) -> object:
            nonlocal last
            if self._ctx.stopping:
                raise wire.Stopping("mountd is stopping", "try again")
            if door:
                request = confine(self._ctx, request, door)
            if isinstance(request, requests.Addressed) and request.address.pid is None:
                request = replace(request, address=replace(request.address, pid=streams.peer(stream)[0]))
            if isinstance(request, requests.StopDaemon):
                last = True
                return await self._stop()
            self._running.add(answered)
            return await _OPERATIONS[type(request)](self._ctx, request)

        await streams.answer(stream, _REQUEST, handle)
        self._running.discard(answered)
        answered.set()
        if last:
            os._exit(0)

    async def _stop(self) -> results.Daemon:
        self._ctx.stopping = True
        # The next client starts another mountd, which waits for our lock.
        os.unlink(self._ctx.home.socket)
        for answered in list(self._running):
            await answered.wait()
        return await daemon.stop(self._ctx)
