"""Which directory is the root, and which directories cannot be one."""

import os

from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.paths import show, within


def top_level(directory: bytes) -> bytes:
    """The git top level around `directory`, else `directory` itself."""
    candidate = directory
    while not (os.path.isfile(candidate + b"/.git") or os.path.exists(candidate + b"/.git/HEAD")):
        # Like git, stop at the edge of the filesystem.
        if os.path.ismount(candidate):
            return directory
        candidate = os.path.dirname(candidate)
    return candidate


def check_root(root: bytes, home: Home, *, explicit: bool) -> None:
    if not os.path.isdir(root):
        raise Refused(f"{show(root)} is not a directory", "name the directory of a checkout")
    if not explicit and root in (b"/", os.path.realpath(os.path.expanduser(b"~"))):
        raise Refused(
            f"{show(root)} is too broad to be taken for a project",
            f"run cowfs in the project's directory, or say `cowfs fork --root {show(root)}`",
        )
    if within(os.fsencode(home.path), root):
        raise Refused(
            f"the state directory {show(home.path)} lies inside the root {show(root)}",
            "set COWFS_HOME to a directory outside the root",
        )
