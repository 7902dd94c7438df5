"""A node's attributes, as the kernel reads them in a direct reply and as pyfuse3 takes them."""

from struct import Struct

from pyfuse3 import EntryAttributes

from cowfs.overlay.nodes import Node

# Every change comes through the kernel, so what it has cached never goes stale.
_FOREVER = 10**9
# Programs size their buffers by the block size, and each write is a request.
_BLOCK_SIZE = 64 << 10
_attributes = Struct("=Q8x3Q3q3I6I4x").pack
_entry = Struct("=Q8xQQ8x").pack
# Inode 0 tells the kernel to remember that the name is missing.
MISSING = _entry(0, _FOREVER, 0) + bytes(88)


def _stat(node: Node) -> tuple[int, ...]:
    e = node.entry
    return node.id, e.size, e.blocks, e.atime, e.mtime, e.ctime, e.mode, e.nlink, e.uid, e.gid, e.device


def for_getattr(node: Node) -> bytes:
    inode, size, blocks, atime, mtime, ctime, mode, nlink, uid, gid, device = _stat(node)
    atime, atime_ns = divmod(atime, 10**9)
    mtime, mtime_ns = divmod(mtime, 10**9)
    ctime, ctime_ns = divmod(ctime, 10**9)
    return _attributes(
        _FOREVER, inode, size, blocks, atime, mtime, ctime, atime_ns, mtime_ns, ctime_ns,
        mode, nlink, uid, gid, device & 0xFFFFFFFF, _BLOCK_SIZE,
    )  # fmt: skip


def for_lookup(node: Node) -> bytes:
    return _entry(node.id, _FOREVER, _FOREVER) + for_getattr(node)[16:]


def for_pyfuse3(node: Node) -> EntryAttributes:
    a = EntryAttributes()
    (
        a.st_ino, a.st_size, a.st_blocks, a.st_atime_ns, a.st_mtime_ns, a.st_ctime_ns,
        a.st_mode, a.st_nlink, a.st_uid, a.st_gid, a.st_rdev,
    ) = _stat(node)  # fmt: skip
    a.st_blksize, a.entry_timeout, a.attr_timeout = _BLOCK_SIZE, _FOREVER, _FOREVER
    return a
