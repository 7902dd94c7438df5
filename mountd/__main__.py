"""mountd's entry point. The client that starts it waits for one reply on its standard output."""

import fcntl
import gc
import os
import signal
import sys
from contextlib import suppress

from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.system import limits
from mountd.backends.spare import Spare


def _leave_the_shell_behind() -> None:
    """Drop the limits, signals and priority of the starting shell, since mountd serves every shell."""
    limits.lift()
    # With SIGCHLD ignored, every git would seem to have succeeded.
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    with suppress(PermissionError):
        os.nice(-max(os.nice(0), 0))


def main() -> None:
    # The starter reaps its child at once, and mountd is nobody's child.
    if os.fork():
        os._exit(0)
    home = Home(sys.argv[1])
    report = os.dup(1)
    os.dup2(2, 1)
    try:
        _leave_the_shell_behind()
    except Refused as error:
        from cowfs.protocol import wire

        os.write(report, wire.frame_error(error))
        return
    # The lock is never given up. A mountd that is stopping may still have it.
    fcntl.flock(os.open(home.lock, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    spare = Spare(home)

    # Imports leave no garbage, so Python's collector would only slow them down.
    gc.disable()
    # Imported after the spare has started, so that both processes import at the same time.
    from mountd.daemon import run

    run(home, spare, report, repairing=sys.argv[2:] == ["--repair"])


main()
