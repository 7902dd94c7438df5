"""Handlers for names and directories."""

import errno
import stat
from collections.abc import Sequence
from contextlib import suppress
from time import time_ns

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError, ReaddirToken, RequestContext, readdir_reply

from cowfs.fuse.handler import FOREVER, Handlers, attributes, handler
from cowfs.overlay.nodes import Node
from cowfs.tree.entry import Entry

# Inode 0 tells the kernel to remember that the name is missing.
_MISSING = EntryAttributes()
_MISSING.entry_timeout = FOREVER


def _referenced(node: Node) -> EntryAttributes:
    node.lookups += 1
    return attributes(node)


class NameHandlers(Handlers):
    @handler
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        node = self.overlay.lookup(self.nodes[parent_inode], name)
        return _referenced(node) if node else _MISSING

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, lookups in inode_list:
            if node := self.nodes.get(inode):
                self.overlay.forget(node, lookups)

    @handler
    async def readdir(self, fh: int, start_id: int, token: ReaddirToken) -> None:
        directory = self.nodes[fh]
        parent = directory.places[0][0] if directory.places else directory
        for position, name, node in ((1, b".", directory), (2, b"..", parent))[start_id:]:
            if not readdir_reply(token, name, attributes(node), position):
                return
        for position, name, node in self.overlay.list(directory, start_id):
            if not readdir_reply(token, name, attributes(node), position):
                return
            node.lookups += 1

    @handler
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        return self._create(parent_inode, name, mode, b"", ctx, rdev)

    @handler
    async def mkdir(self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        return self._create(parent_inode, name, mode, b"", ctx)

    @handler
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        return self._create(parent_inode, name, stat.S_IFLNK | 0o777, target, ctx)

    def _create(
        self, parent: int, name: bytes, mode: int, content: bytes, ctx: RequestContext, device: int = 0
    ) -> EntryAttributes:
        directory, now = self.nodes[parent], time_ns()
        inode = self.overlay.nodes.new_inode()
        entry = Entry(mode, len(content), now, now, now, ctx.uid, ctx.gid, inode, 0, content, device=device)
        inherits = directory.entry.mode & stat.S_ISGID
        if inherits:
            entry.gid = directory.entry.gid
        if stat.S_ISDIR(mode):
            entry.mode, entry.size, entry.nlink = mode | inherits, 4096, 2
        return _referenced(self.overlay.create(directory, name, entry, now))

    @handler
    async def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        return self.overlay.contents.whole(self.nodes[inode].entry)

    @handler
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        node = self.nodes[inode]
        await self.keep(node)
        self.overlay.link(node, self.nodes[new_parent_inode], new_name, time_ns())
        return _referenced(node)

    @handler
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        self.overlay.remove(self.nodes[parent_inode], name, time_ns())

    rmdir = unlink

    @handler
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        # The kernel has already refused RENAME_NOREPLACE onto a name that exists.
        if flags & ~(pyfuse3.RENAME_EXCHANGE | pyfuse3.RENAME_NOREPLACE):
            raise FUSEError(errno.EINVAL)
        old, new = self.nodes[parent_inode_old], self.nodes[parent_inode_new]
        exchange = bool(flags & pyfuse3.RENAME_EXCHANGE)
        for directory, name in ((old, name_old), (new, name_new))[: 1 + exchange]:
            node = self.overlay.lookup(directory, name)
            if node is None:
                raise FUSEError(errno.ENOENT)
            # One that cannot be read can be renamed all the same.
            with suppress(PermissionError):
                await self.keep(node)
        self.overlay.rename(old, name_old, new, name_new, exchange, time_ns())
