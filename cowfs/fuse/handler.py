"""What every family of FUSE handlers shares."""

import errno
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError

from cowfs.errors import Damaged
from cowfs.fuse.relay import Relay
from cowfs.overlay.nodes import Node
from cowfs.overlay.overlay import Overlay, Rejected
from cowfs.tree.contents import Lost

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

# Every change comes through the kernel, so what it has cached never goes stale.
FOREVER = 10**9
# Programs size their buffers by it, and each write is a request.
BLOCK_SIZE = 64 << 10
_PASSED_ON = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EFBIG)


def handler(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Any exception but FUSEError would end the mount. One failed request is one EIO and one log entry."""

    @functools.wraps(method)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(*args, **kwargs)
        except FUSEError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and (isinstance(error, Rejected) or error.errno in _PASSED_ON):
                raise FUSEError(error.errno or errno.EIO) from None
            if isinstance(error, Damaged):
                log.error("%s failed: %s", method.__name__, error)
            elif not isinstance(error, Lost):
                log.exception("%s failed", method.__name__)
            raise FUSEError(errno.EIO) from None

    return guarded


def attributes(node: Node) -> EntryAttributes:
    entry = node.entry
    result = EntryAttributes()
    result.st_ino = node.id
    result.entry_timeout = result.attr_timeout = FOREVER
    result.st_mode = entry.mode
    result.st_nlink = entry.nlink
    result.st_uid = entry.uid
    result.st_gid = entry.gid
    result.st_rdev = entry.device
    result.st_size = entry.size
    result.st_blocks = entry.blocks
    result.st_blksize = BLOCK_SIZE
    result.st_atime_ns = entry.atime
    result.st_mtime_ns = entry.mtime
    result.st_ctime_ns = entry.ctime
    return result


class Handlers(pyfuse3.Operations):
    """open, opendir, create and flush keep pyfuse3's ENOSYS, after which the kernel stops asking."""

    supports_dot_lookup = False

    def __init__(self, overlay: Overlay, relay: Relay) -> None:
        self.overlay = overlay
        self.relay = relay
        self.nodes = overlay.nodes.by_id

    async def keep(self, node: Node) -> None:
        """An ignored file is kept whole before the workspace builds on it."""
        overlay, content, size = self.overlay, node.entry.content, node.entry.size
        if not overlay.contents.at_risk(content):
            return
        try:
            file = await self.relay.wait(
                lambda: overlay.scratch.new_file(overlay.contents.chunks(content, size))
            )
        except Lost:
            overlay.present(node)
            raise
        if node.entry.content == content:
            overlay.keep(node, file)
        else:
            overlay.scratch.delete([file])
