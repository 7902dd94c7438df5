"""Handlers for the bytes of files."""

import errno
from functools import partial
from time import time_ns

from pyfuse3 import FUSEError

from cowfs.fuse.handler import Handlers, handler
from cowfs.tree.contents import Lost, NeedsGit
from cowfs.tree.entry import InRoot

_KEEP_SIZE = 1


class DataHandlers(Handlers):
    """The relay gives the inode as `fh`."""

    @handler
    async def read(self, fh: int, off: int, size: int) -> bytes:
        node = self.nodes[fh]
        while True:
            try:
                return self.overlay.read(node, off, size)
            except NeedsGit as needs:
                await self.relay.wait(partial(self.overlay.contents.extract, needs.content))
            except Lost:
                self.overlay.present(node)
                raise

    @handler
    async def write(self, fh: int, off: int, buf: bytes | memoryview) -> int:
        node = self.nodes[fh]
        if type(node.entry.content) is InRoot:
            buf = bytes(buf)
            await self.keep(node)
        self.overlay.write(node, off, buf, time_ns())
        return len(buf)

    @handler
    async def fallocate(self, inode: int, offset: int, length: int, mode: int) -> None:
        """Only the size: as on other copy-on-write filesystems, no space is set aside."""
        if mode & ~_KEEP_SIZE:
            raise FUSEError(errno.EOPNOTSUPP)
        node = self.nodes[inode]
        if not mode:
            await self.keep(node)
            self.overlay.truncate(node, max(node.entry.size, offset + length), time_ns())

    @handler
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self.relay.wait(self.overlay.journal.sync)

    fsyncdir = fsync
