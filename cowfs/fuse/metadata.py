"""Handlers for modes, owners, times, sizes and extended attributes."""

import errno
import os
import struct
from collections.abc import Sequence
from time import time_ns

from pyfuse3 import EntryAttributes, FUSEError, RequestContext, SetattrFields, StatvfsData

from cowfs.fuse.handler import BLOCK_SIZE, FOREVER, Handlers, attributes, handler
from cowfs.overlay.overlay import NAME_MAX

# What a tree's integers hold: the years 1678 to 2262. Like ext4, clamp to it.
_TIME_LIMIT = (1 << 63) - 1
_MAX_XATTR_BYTES = 64 << 10
_pack = struct.Struct("=Q8x3Q3q3I6I4x").pack


def _clamp(time: int) -> int:
    return max(-_TIME_LIMIT, min(time, _TIME_LIMIT))


class MetadataHandlers(Handlers):
    def packed_attributes(self, inode: int) -> bytes:
        """As the kernel reads them. It asks after each change to a directory, and each read of a file."""
        if (node := self.nodes.get(inode)) is None:
            raise FUSEError(errno.ESTALE)
        e = node.entry
        seconds = e.atime // 10**9, e.mtime // 10**9, e.ctime // 10**9
        fractions = e.atime % 10**9, e.mtime % 10**9, e.ctime % 10**9
        owner = e.mode, e.nlink, e.uid, e.gid, e.device & 0xFFFFFFFF
        return _pack(FOREVER, inode, e.size, e.blocks, *seconds, *fractions, *owner, BLOCK_SIZE)

    @handler
    async def setattr(
        self, inode: int, attr: EntryAttributes, fields: SetattrFields, fh: int | None, ctx: RequestContext
    ) -> EntryAttributes:
        node, overlay = self.nodes[inode], self.overlay
        if fields.update_size and attr.st_size:
            await self.keep(node)
        now = time_ns()
        if fields.update_size:
            overlay.truncate(node, attr.st_size, now)
        # Before an unprivileged write to a setuid file, the kernel sends a request with no field set.
        empty = not (fields.update_size or fields.update_mode or fields.update_atime or fields.update_mtime)
        if empty or fields.update_uid or fields.update_gid or (fields.update_size and ctx.uid):
            overlay.drop_privileges(node, now)
        entry = node.entry
        old = entry.mode, entry.uid, entry.gid, entry.atime, entry.mtime
        new = (
            attr.st_mode if fields.update_mode else entry.mode,
            attr.st_uid if fields.update_uid else entry.uid,
            attr.st_gid if fields.update_gid else entry.gid,
            _clamp(attr.st_atime_ns) if fields.update_atime else entry.atime,
            _clamp(attr.st_mtime_ns) if fields.update_mtime else entry.mtime,
        )
        if new != old or not fields.update_size:
            overlay.set_attributes(node, *new, now)
        return attributes(node)

    @handler
    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        value = (self.nodes[inode].entry.xattrs or {}).get(name)
        if value is None:
            raise FUSEError(errno.ENODATA)
        return value

    @handler
    async def listxattr(self, inode: int, ctx: RequestContext) -> Sequence[bytes]:
        return list(self.nodes[inode].entry.xattrs or ())

    @handler
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        node = self.nodes[inode]
        if not name.startswith(b"user."):
            raise FUSEError(errno.EOPNOTSUPP)
        xattrs = {**(node.entry.xattrs or {}), name: value}
        if sum(len(key) + 1 + len(data) for key, data in xattrs.items()) > _MAX_XATTR_BYTES:
            raise FUSEError(errno.ENOSPC)
        self.overlay.set_xattr(node, name, value, time_ns())

    @handler
    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        await self.getxattr(inode, name, ctx)
        self.overlay.set_xattr(self.nodes[inode], name, None, time_ns())

    @handler
    async def statfs(self, ctx: RequestContext) -> StatvfsData:
        disk, result = os.statvfs(self.overlay.scratch.directory), StatvfsData()
        for field in ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail"):
            setattr(result, f"f_{field}", getattr(disk, f"f_{field}"))
        result.f_namemax = NAME_MAX
        return result
