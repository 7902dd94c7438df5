"""The socket that a confined command is given. Whoever comes through it is that workspace."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from cowfs.home import Home
from cowfs.protocol import streams


class Doors:
    answer: Callable[[str, trio.SocketStream], Awaitable[None]]

    def __init__(self, home: Home, nursery: trio.Nursery) -> None:
        self._home = home
        self._nursery = nursery
        self._open: dict[str, trio.CancelScope] = {}

    def open(self, workspace: str) -> None:
        if workspace in self._open:
            return
        os.makedirs(self._home.door(workspace), exist_ok=True)
        socket = streams.listen(f"{self._home.door(workspace)}/mountd.sock")
        scope = self._open[workspace] = trio.CancelScope()

        async def serve() -> None:
            with scope:
                await streams.serve(socket, partial(self.answer, workspace), self._nursery)

        self._nursery.start_soon(serve)

    def reopen(self, workspace: str) -> None:
        """After a restart, for commands that are still running."""
        if os.path.isdir(self._home.door(workspace)):
            self.open(workspace)

    def close(self, workspace: str) -> None:
        if scope := self._open.pop(workspace, None):
            scope.cancel()
