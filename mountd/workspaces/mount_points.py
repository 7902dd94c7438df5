"""Where a workspace may be mounted."""

import os
import re
from pathlib import Path

from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.paths import show, within
from cowfs.system import mounting
from mountd.state.lineage import Lineage
from mountd.state.records import Root


def default_mount_point(home: Home, root: Root, name: str) -> bytes:
    # Plain characters only: makefiles and shebang lines break on anything else.
    project = re.sub(rb"[^\w.-]", b"_", b"-".join(map(os.path.basename, root.layout.values())))[:40]
    return os.fsencode(f"{home.mounts}/{project.decode()}-{root.id[:6]}/{name}")


def check_mount_point(
    home: Home, lineage: Lineage, root: Root, path: bytes, *, chosen: bool, own: str | None = None
) -> None:
    def refuse(reason: str) -> Refused:
        return Refused(
            f"cannot mount at {show(path)}: {reason}",
            "give --at a new or empty directory outside the project" if chosen else "empty it, or use --at",
        )

    if re.search(rb"[\0-\x1f]", path):
        raise refuse("its path holds a control character")
    others = [each for each in lineage.workspaces() if each.id != own]
    roots = {each.id: each for each in (root, *map(lineage.root_of, others))}.values()
    if any(within(path, top) for each in roots for top in each.layout.values()):
        raise refuse("it lies inside a root")
    if chosen and within(path, os.fsencode(home.path)):
        raise refuse("it lies inside the state directory")
    for other in others:
        if within(path, other.path) or within(other.path, path):
            raise refuse(f"the workspace {other.name} is there")
    if mounting.device_of(path) is not None:
        raise refuse("another workspace is mounted there")
    try:
        if os.listdir(path):
            raise refuse("it is not empty")
    except FileNotFoundError:
        existing = next(parent for parent in Path(os.fsdecode(path)).parents if parent.exists())
        if not os.access(existing, os.W_OK | os.X_OK):
            raise refuse(f"{show(existing)} is not writable") from None
    except OSError as error:
        raise refuse(str(error.strerror).lower()) from error
