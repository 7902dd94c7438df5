"""The client's end of the mailbox: requests as files, for sandboxes that forbid sockets."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.paths import show

REQUEST, REPLY = ".request", ".reply"


def exchange(home: Home, message: bytes, timeout: float | None) -> bytes:
    deadline = None if timeout is None else time.monotonic() + timeout
    stem = f"{home.mailbox}/{os.urandom(12).hex()}"
    try:
        Path(stem).write_bytes(message)
        os.rename(stem, stem + REQUEST)
    except OSError as error:
        raise Refused(
            f"this sandbox allows no socket, and no writing to {show(home.mailbox)}: {error.strerror}",
            "make that directory writable in it, as `cowfs install codex` does",
        ) from None
    try:
        pause = 0.001
        while not os.path.exists(stem + REPLY):
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError
            if not _is_running(home):
                raise Refused(
                    "mountd is not running, and cannot be started from this sandbox",
                    "run `cowfs daemon start` outside it",
                )
            time.sleep(pause := min(1.3 * pause, 0.05))
        return Path(stem + REPLY).read_bytes()
    finally:
        for suffix in (REQUEST, REPLY):
            with suppress(FileNotFoundError):
                os.unlink(stem + suffix)


def _is_running(home: Home) -> bool:
    try:
        with open(home.lock, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
