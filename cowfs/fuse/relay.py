"""Passing messages between /dev/fuse and pyfuse3, so that `open` need not be a request.

Answering OPEN and OPENDIR with ENOSYS lets the kernel serve whatever it has cached with no request
at all. But reads, writes and listings then arrive with handle 0, and pyfuse3 passes on the handle
and not the inode. So pyfuse3 gets one end of a socket pair in place of the device, and the relay
copies the inode into the handle on the way. What would not fit that socket, or has no handler in
pyfuse3, the relay hands to the handlers itself: file data, GETATTR, FALLOCATE and BATCH_FORGET.

It runs in place of pyfuse3's own wait for its descriptor, so a request costs no trio tick. Of
pyfuse3's worker tasks one leads and the rest are parked; a handler that must wait hands the lead on.
"""

import errno
import mmap
import os
import select
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Protocol, TypeVar

import pyfuse3
import trio

T = TypeVar("T")

_GETATTR, _READ, _WRITE, _FSYNC, _GETXATTR, _INIT, _FSYNCDIR, _INTERRUPT = 3, 15, 16, 20, 22, 26, 30, 36
_BATCH_FORGET, _FALLOCATE, _READDIRPLUS = 42, 43, 44
_BY_HANDLE = frozenset((_FSYNC, _FSYNCDIR, _READDIRPLUS))
_DIRECT = frozenset((_GETATTR, _READ, _WRITE, _GETXATTR, _INTERRUPT, _BATCH_FORGET, _FALLOCATE))
# The request's number and inode; for data, also the offset and size.
_about = struct.Struct("=8xQQ").unpack_from
_range = struct.Struct("=48xQI").unpack_from
_reply = struct.Struct("=IiQ").pack
_NOTIFY_INVAL_ENTRY = 3

# Left on, a truncating open is never sent. Splice does not work on a socket. Nothing changes
# behind the kernel, so it need not drop a file's pages when the mtime moves.
_ATOMIC_O_TRUNC, _SPLICE, _AUTO_INVAL_DATA, _KILLPRIV = 1 << 3, 7 << 7, 1 << 12, 1 << 19
_NEVER = _ATOMIC_O_TRUNC | _SPLICE | _AUTO_INVAL_DATA | _KILLPRIV
# Without the second, the kernel asks for security.capability before every write.
_CACHE_SYMLINKS, _KILLPRIV_V2 = 1 << 23, 1 << 28
_ALWAYS = _CACHE_SYMLINKS | _KILLPRIV_V2

MAX_TRANSFER = 1 << 20
# It must fit the socket's default buffer.
_MAX_LISTING = 128 << 10
_WORKERS = 16
# Waking a sleeping process costs more than most requests do. On a busy machine, polling costs more still.
_SPIN = 200e-6
_CORES = len(os.sched_getaffinity(0))
_TRIO_TURN = 2e-3


class Direct(Protocol):
    async def read(self, fh: int, off: int, size: int) -> bytes: ...
    async def write(self, fh: int, off: int, buf: bytes | memoryview) -> int: ...
    async def fallocate(self, inode: int, offset: int, length: int, mode: int) -> None: ...
    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None: ...
    def packed_attributes(self, inode: int) -> bytes: ...


class Relay:
    def __init__(self, device: int) -> None:
        self._device = device
        os.set_blocking(device, False)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        self._socket, self._theirs = ours.detach(), theirs.detach()
        self._buffer = memoryview(mmap.mmap(-1, MAX_TRANSFER + 8192, flags=mmap.MAP_PRIVATE))
        self._poll = select.poll()
        self._poll.register(device, select.POLLIN)
        self._parked = trio.lowlevel.ParkingLot()
        self._leader: object = None
        self._waiting = 0
        self._next_turn = 0.0
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        self._has_a_core = True
        self._kernel_flags: int | None = None
        self._gone = False
        self.requests = 0

    async def serve(self, operations: pyfuse3.Operations, handlers: Direct) -> None:
        """Returns once the filesystem is unmounted."""
        self._handlers = handlers
        pyfuse3._wait_fuse_readable = self._next_request  # type: ignore[attr-defined]
        pyfuse3.init(operations, f"/dev/fd/{self._theirs}", set())
        await pyfuse3.main(max_tasks=_WORKERS)

    async def wait(self, work: Callable[[], T]) -> T:
        """For handlers: run `work` in a thread while other requests are served."""
        if self._leader is trio.lowlevel.current_task():
            self._leader = None
            self._parked.unpark()
        self._waiting += 1
        try:
            return await trio.to_thread.run_sync(work)
        finally:
            self._waiting -= 1

    def invalidate_entry(self, directory: int, name: bytes) -> None:
        """Never from the serving thread: the kernel waits here for requests under way."""
        body = struct.pack("=QII", directory, len(name), 0) + name + b"\0"
        self._send(_reply(16 + len(body), _NOTIFY_INVAL_ENTRY, 0), body)

    async def _next_request(self) -> bool:
        """Pass on the reply that this task just made, then hand pyfuse3 one request."""
        buffer = self._buffer
        try:
            size = os.readv(self._socket, (buffer,))
        except BlockingIOError:
            pass
        else:
            if self._kernel_flags is not None:
                self._finish_init()
            self._send(buffer[:size])

        task = trio.lowlevel.current_task()
        while not self._gone:
            if self._leader is None:
                self._leader = task
            elif self._leader is not task:
                await self._parked.park()
                continue
            if self._waiting or monotonic() > self._next_turn:
                await trio.lowlevel.checkpoint()
                self._begin_turn()
            if not self._poll.poll(0):
                await self._sleep()
            try:
                size = os.readv(self._device, (buffer,))
            except (BlockingIOError, FileNotFoundError):
                continue
            except OSError as error:
                if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                    raise
                self._gone = True
                self._parked.unpark_all()
                break
            self.requests += 1
            opcode = buffer[4]
            if opcode in _DIRECT and (opcode != _GETXATTR or bytes(buffer[48:53]) != b"user."):
                await self._answer(opcode, size)
                continue
            if opcode in _BY_HANDLE:
                buffer[40:48] = buffer[16:24]
                if opcode == _READDIRPLUS and _range(buffer)[1] > _MAX_LISTING:
                    struct.pack_into("=I", buffer, 56, _MAX_LISTING)
            elif opcode == _INIT:
                self._start_init()
            os.write(self._socket, buffer[:size])
            return True
        return False

    async def _answer(self, opcode: int, size: int) -> None:
        """A handler that waits must first copy what it needs, since the buffer takes the next request."""
        buffer, handlers = self._buffer, self._handlers
        unique, inode = _about(buffer)
        code, body = 0, b""
        try:
            if opcode == _READ:
                body = await handlers.read(inode, *_range(buffer))
            elif opcode == _GETATTR:
                body = handlers.packed_attributes(inode)
            elif opcode == _WRITE:
                written = await handlers.write(inode, _range(buffer)[0], buffer[80:size])
                body = written.to_bytes(4, sys.byteorder) + bytes(4)
            elif opcode == _GETXATTR:
                # The kernel asks for security.capability before each file's first write.
                code = errno.ENODATA
            elif opcode == _FALLOCATE:
                await handlers.fallocate(inode, *struct.unpack_from("=QQI", buffer, 48))
            else:
                if opcode == _BATCH_FORGET:
                    await handlers.forget(list(struct.iter_unpack("=QQ", buffer[48:size])))
                return
        except pyfuse3.FUSEError as error:
            code = error.errno
        self._send(_reply(16 + len(body), -code, unique), body)

    async def _sleep(self) -> None:
        poll = self._poll.poll
        if not self._waiting:
            deadline = monotonic() + (_SPIN if self._has_a_core else 0)
            while monotonic() < deadline:
                if poll(0):
                    return
                os.sched_yield()
            if poll(_TRIO_TURN * 1000):
                return
        await trio.lowlevel.wait_readable(self._device)
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._next_turn = monotonic() + _TRIO_TURN
        runnable = int(os.pread(self._load, 100, 0).split()[3].partition(b"/")[0])
        self._has_a_core = runnable <= _CORES + 1

    def _send(self, *parts: bytes | memoryview) -> None:
        # The request was given up, or the mount is going away, which the next read will show.
        try:
            os.writev(self._device, parts)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                raise

    def _start_init(self) -> None:
        (self._kernel_flags,) = struct.unpack_from("=I", self._buffer, 52)
        assert self._kernel_flags is not None
        struct.pack_into("=I", self._buffer, 52, self._kernel_flags & ~_NEVER)

    def _finish_init(self) -> None:
        assert self._kernel_flags is not None
        (flags,) = struct.unpack_from("=I", self._buffer, 28)
        struct.pack_into("=I", self._buffer, 28, flags & ~_NEVER | self._kernel_flags & _ALWAYS)
        struct.pack_into("=I", self._buffer, 36, MAX_TRANSFER)
        struct.pack_into("=H", self._buffer, 44, max(1, MAX_TRANSFER // os.sysconf("SC_PAGE_SIZE")))
        self._kernel_flags = None
