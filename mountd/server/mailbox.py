"""mountd's end of the mailbox. Whoever writes there may be hostile, so no link is followed."""

import os
import stat
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from inotify_simple import INotify, flags

from cowfs.client.mailbox import REPLY, REQUEST
from cowfs.home import Home
from cowfs.protocol import wire
from cowfs.system.linux import opened, write_all

_STALE = 3600
_UNWATCHED_PAUSE = 0.2


async def serve_mailbox(home: Home, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
    directory = os.open(home.mailbox, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    taken: set[str] = set()
    inotify = None
    with suppress(OSError):
        (watching := INotify(nonblocking=True)).add_watch(home.mailbox, flags.MOVED_TO)
        inotify = watching

    async def serve(name: str) -> None:
        with suppress(OSError, wire.Stopping):
            with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, directory) as fd:
                is_file = stat.S_ISREG(os.fstat(fd).st_mode)
                body = os.read(fd, wire.MAX_REQUEST)[wire.HEADER_SIZE :] if is_file else b""
            reply, new = await answer(body), os.urandom(12).hex()
            with opened(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, directory) as fd:
                write_all(fd, reply, 0)
            os.rename(new, name.removesuffix(REQUEST) + REPLY, src_dir_fd=directory, dst_dir_fd=directory)
            os.unlink(name, dir_fd=directory)

    async with trio.open_nursery() as nursery:
        while True:
            names = set(os.listdir(directory))
            taken &= names
            for name in names - taken:
                with suppress(OSError):
                    if os.lstat(name, dir_fd=directory).st_mtime < time.time() - _STALE:
                        os.unlink(name, dir_fd=directory)
                    elif name.endswith(REQUEST):
                        taken.add(name)
                        nursery.start_soon(serve, name)
            await (trio.lowlevel.wait_readable(inotify.fileno()) if inotify else trio.sleep(_UNWATCHED_PAUSE))
            if inotify:
                inotify.read(timeout=0)
