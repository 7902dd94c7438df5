"""Reading and mending a FUSE workspace's journal while no provider does. All of it blocks."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from cowfs.errors import Damaged
from cowfs.home import Home
from cowfs.overlay.freeze import Freezer, Frozen
from cowfs.overlay.journal import SYNCED_FILE, DamagedJournal, segment_file, segment_of
from cowfs.overlay.overlay import Overlay
from cowfs.paths import join
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Content
from mountd.state.records import Workspace


def replay(home: Home, contents: Contents, workspace: Workspace) -> Overlay:
    return Overlay(home, contents, workspace.id, replace(workspace.tree), workspace.segment)


def freeze(home: Home, contents: Contents, workspace: Workspace) -> tuple[Freezer, Frozen]:
    freezer = Freezer(overlay := replay(home, contents, workspace))
    with closing(overlay.journal):
        frozen = freezer.freeze(workspace.segment)
    overlay.journal.sync()
    return freezer, frozen


def mend(
    home: Home, contents: Contents, workspace: Workspace, is_damaged: Callable[[Content], object]
) -> tuple[bool, list[bytes]]:
    """End the journal where it can no longer be replayed, and take out the files whose bytes are gone."""
    was_cut, is_empty, lost = False, False, []
    while True:
        try:
            overlay = replay(home, contents, workspace)
            break
        except DamagedJournal as damage:
            _cut(home.workspace(workspace.id), damage.segment, damage.at)
        except Damaged:
            if is_empty:
                raise
            _cut(home.workspace(workspace.id), workspace.segment, 0)
            is_empty = True
        was_cut = True
    with closing(overlay.journal):
        for node in [node for node in overlay.nodes.by_id.values() if node.dirty and not node.entry.is_dir]:
            for directory, name in list(node.links) if is_damaged(node.entry.content) else ():
                lost.append(join(overlay.nodes.path(directory) or b"", name))
                overlay.remove(directory, name, node.entry.ctime)
    return was_cut, lost


def _cut(directory: str, segment: int, at: int) -> None:
    """Cut a journal short by replacing its file, which the copy that a repair set aside shares."""
    path = Path(directory, segment_file(segment))
    if path.exists():
        with open(path, "rb") as file:
            Path(f"{path}.new").write_bytes(file.read(at))
        os.rename(f"{path}.new", path)
    for name in os.listdir(directory):
        if name == SYNCED_FILE or (segment_of(name) or 0) > segment:
            os.unlink(f"{directory}/{name}")
