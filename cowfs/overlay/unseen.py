"""The steps of a plan in directories that the kernel does not know.

Nothing there is cached, open or watched, so they need not go through the mount. Each leaves what the
applier would, so the applier can take over at any point.
"""

import time

from cowfs.overlay.nodes import Node
from cowfs.overlay.overlay import Overlay
from cowfs.paths import split
from cowfs.protocol.provider import Swap


def swap_unseen(overlay: Overlay, call: Swap) -> dict[int, int]:
    """Make, or only check, the steps that need no kernel. Returns their staged inodes by step number."""
    nodes, now = overlay.nodes, time.time_ns()
    stage = nodes.find(call.directory)
    directories: dict[bytes, Node | None] = {b"": nodes.top}

    def directory_at(path: bytes) -> Node | None:
        if path not in directories:
            above, name = split(path)
            node = (parent := directory_at(above)) and nodes.children(parent).get(name)
            directories[path] = node if node and node.entry.is_dir else None
        return directories[path]

    done = {}
    for number, path, ctime in call.steps:
        (above, name), staged_name = split(path), b"%d" % number
        directory, staged = directory_at(above), nodes.children(stage).get(staged_name)
        found = nodes.children(directory).get(name) if directory else None
        if staged and staged.entry.is_dir and found is None:
            # A new directory is filled where it waits, if it cannot be moved in from here.
            directories[path] = staged
        if not directory or directory.lookups or directory is nodes.top or ~directory.entry.mode & 0o300:
            continue
        if any(node.lookups for node in (found, staged) if node):
            continue
        if found and found.entry.is_dir:
            if staged or (nodes.children(found) and not call.only_check):
                continue
        elif (found.entry.ctime if found else None) != ctime or not (found or staged):
            continue
        done[number] = staged.id if staged else 0
        if call.only_check:
            continue
        if staged:
            overlay.rename(stage, staged_name, directory, name, found is not None, now)
        elif found and found.entry.is_dir:
            overlay.remove(directory, name, now)
        else:
            overlay.rename(directory, name, stage, staged_name, False, now)
    return done
