"""The trio end of the protocol, shared by mountd and providers."""

import errno
import logging
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

from cowfs.errors import CowfsError, Fault, Refused
from cowfs.home import socket_address
from cowfs.paths import show
from cowfs.protocol import wire

log = logging.getLogger(__name__)


class Closed(Exception):
    """The other end went away."""


def listen(path: str) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)
    listener.listen(1024)
    return listener


async def connect(path: str) -> trio.SocketStream:
    try:
        with socket_address(path) as address:
            return await trio.open_unix_socket(address)
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise Closed from error


async def send(stream: trio.SocketStream, framed: bytes) -> None:
    try:
        await stream.send_all(framed)
    except trio.BrokenResourceError as error:
        raise Closed from error


async def receive(stream: trio.SocketStream) -> bytearray:
    size = int.from_bytes(await _exactly(stream, wire.HEADER_SIZE))
    if size > wire.MAX_MESSAGE:
        raise Closed
    return await _exactly(stream, size)


async def _exactly(stream: trio.SocketStream, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        try:
            more = await stream.receive_some(min(size - len(data), 1 << 20))
        except trio.BrokenResourceError as error:
            raise Closed from error
        if not more:
            raise Closed
        data += more
    return data


def peer(stream: trio.SocketStream) -> tuple[int, int]:
    """Its pid and uid."""
    pid, uid, _ = struct.unpack("3I", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


async def answer(stream: trio.SocketStream, kind: Any, handle: Callable[[Any], Awaitable[object]]) -> None:
    """Serve one request of the type `kind`. It runs to its end even if the caller leaves."""
    if peer(stream)[1] != os.geteuid():
        return
    with suppress(Closed):
        body = await receive(stream)
        try:
            framed = wire.frame_result(await handle(_decode(body, kind)))
        except Exception as error:
            framed = wire.frame_error(explain(error))
        await send(stream, framed)


def _decode(body: bytearray, kind: Any) -> Any:
    try:
        return wire.decode(body, kind)
    except (msgspec.DecodeError, ValueError) as error:
        raise Refused(
            f"mountd cannot read the request: {error}",
            "check the arguments; if cowfs was upgraded, run `cowfs daemon stop`",
        ) from error


def explain(error: Exception) -> CowfsError:
    """Any exception as a cause and a hint. What was not foreseen goes to the log in full."""
    if isinstance(error, CowfsError):
        return error
    log.error("unexpected failure", exc_info=error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault("the disk is full", "free some space and try again")
    return Fault(f"{type(error).__name__}: {show(str(error))}", "mountd.log in COWFS_HOME has the details")
