"""Started by a client, which waits for one reply on our standard output."""

import fcntl
import gc
import os
import sys

from cowfs.home import Home
from mountd.spare import Spare


def main() -> None:
    # The starter reaps its child at once, and mountd is nobody's child.
    if os.fork():
        os._exit(0)
    home = Home(sys.argv[1])
    report = os.dup(1)
    os.dup2(2, 1)
    # Held for life. A mountd that is stopping may still have it.
    fcntl.flock(os.open(home.lock, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    spare = Spare(home)

    # Imports make no garbage.
    gc.disable()
    # Only now, so that the spare's imports run beside ours.
    from mountd.daemon import run

    run(home, spare, report)


main()
