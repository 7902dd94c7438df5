"""Settings that mountd and providers share."""

import faulthandler
import gc
import logging
import os
import resource
import sys

from cowfs.git import program


def configure_service() -> None:
    program.umask = os.umask(0o077)
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(levelname)s %(message)s")
    # Trees are walked by recursion, and tools do make directories thousands deep.
    sys.setrecursionlimit(50_000)
    # Nearly all objects are long-lived entries and nodes, which frequent collections only slow down.
    gc.set_threshold(100_000, 50, 100)
    gc.enable()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 16), hard))
