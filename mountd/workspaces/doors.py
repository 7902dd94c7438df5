"""Doors: the socket that a confined command is given. Whoever comes through it acts as that workspace."""

import math
import os
from collections.abc import Awaitable, Callable
from functools import partial
from socket import socket

import trio

from cowfs.home import Home
from cowfs.protocol import streams


class Doors:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._opening, self._opened = trio.open_memory_channel[tuple[str, socket, trio.CancelScope]](math.inf)
        self._open: dict[str, trio.CancelScope] = {}

    def open(self, workspace: str) -> None:
        if workspace in self._open:
            return
        os.makedirs(self._home.door(workspace), exist_ok=True)
        listener = streams.listen(f"{self._home.door(workspace)}/mountd.sock")
        self._open[workspace] = trio.CancelScope()
        self._opening.send_nowait((workspace, listener, self._open[workspace]))

    async def serve(self, answer: Callable[[str, trio.SocketStream], Awaitable[None]]) -> None:
        """Give each connection, and the id of its door's workspace, to `answer`."""

        async def listen(workspace: str, listener: socket, scope: trio.CancelScope) -> None:
            with scope:
                await streams.serve(listener, partial(answer, workspace), nursery)

        async with trio.open_nursery() as nursery:
            async for door in self._opened:
                nursery.start_soon(listen, *door)

    def reopen(self, workspace: str) -> None:
        """Open a workspace's door again after a restart, for the commands that are still running there."""
        if os.path.isdir(self._home.door(workspace)):
            self.open(workspace)

    def close(self, workspace: str) -> None:
        if scope := self._open.pop(workspace, None):
            scope.cancel()
