"""Which code is installed."""

import os
from pathlib import Path

from blake3 import blake3

from cowfs.home import INSTALLED


def modules(top: str | Path) -> list[str]:
    found = []
    for package in ("cowfs", "mountd", "qualification"):
        for directory, below, names in os.walk(f"{top}/{package}"):
            below[:] = [name for name in below if name != "__pycache__"]
            found += [f"{directory}/{name}" for name in names if name.endswith(".py")]
    return sorted(found)


def code_digest(top: str | Path = INSTALLED) -> str:
    """BLAKE3 over the names and bytes of every module of the three packages."""
    hasher = blake3()
    for module in modules(top):
        with open(module, "rb") as file:
            source = file.read()
        hasher.update(os.fsencode(f"{module.removeprefix(str(top))}\0{len(source)}\0") + source)
    return hasher.hexdigest()
