"""Settings that mountd and providers share."""

import faulthandler
import gc
import logging
import os
import sys
import threading

# The umask that the process started with. git gets it, since git also writes in mounts and in the root.
users_umask = -1


def configure_service() -> None:
    global users_umask
    users_umask = os.umask(0o077)
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(levelname)s %(message)s")
    # Trees are walked by recursion, and tools do make directories thousands deep.
    sys.setrecursionlimit(50_000)
    # Nearly all objects are long-lived entries and nodes, which frequent collections only slow down.
    gc.set_threshold(100_000, 50, 100)
    gc.enable()
    # The default follows the `ulimit -s` that the process was started with.
    threading.stack_size(8 << 20)
