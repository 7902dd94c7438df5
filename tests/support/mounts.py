"""Asking the kernel about a mount."""

import os

from cowfs.system.mounting import device_of


def is_mounted(path):
    return device_of(os.fsencode(path)) is not None


def serves(path):
    try:
        os.statvfs(path)
    except OSError:
        return False
    return is_mounted(path)
