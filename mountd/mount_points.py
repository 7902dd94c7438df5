"""Where a workspace may be mounted, and taking it down again."""

import logging
import os
import re
from pathlib import Path

from cowfs.errors import Refused
from cowfs.paths import show, within
from cowfs.protocol.streams import explain
from cowfs.system import mounting
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.records import Root, Workspace
from mountd.supervisor import ProviderDied

log = logging.getLogger(__name__)


def default_mount_point(ctx: Context, root: Root, name: str) -> bytes:
    # Plain characters only: makefiles and shebang lines break on anything else.
    project = re.sub(rb"[^\w.-]", b"_", b"-".join(map(os.path.basename, root.layout.values())))[:40]
    return os.fsencode(f"{ctx.home.mounts}/{project.decode()}-{root.id[:6]}/{name}")


def check_mount_point(ctx: Context, root: Root, path: bytes, *, chosen: bool, own: str | None = None) -> None:
    def refuse(reason: str) -> Refused:
        return Refused(
            f"cannot mount at {show(path)}: {reason}",
            "give --at a new or empty directory outside the project" if chosen else "empty it, or use --at",
        )

    if re.search(rb"[\0-\x1f]", path):
        raise refuse("its path holds a control character")
    others = [each for each in ctx.lineage.workspaces() if each.id != own]
    roots = {each.id: each for each in (root, *map(ctx.lineage.root_of, others))}.values()
    if any(within(path, top) for each in roots for top in each.layout.values()):
        raise refuse("it lies inside a root")
    if chosen and within(path, os.fsencode(ctx.home.path)):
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


async def take_down(ctx: Context, id: str, *, even_if_busy: bool, captured: bool = False) -> Workspace:
    """Stop serving the workspace, with all that was written captured. The caller holds its lock."""
    workspace = ctx.lineage.workspace(id)
    # While it is mounted, for the pages of shared mappings; and again for what came in meanwhile.
    if ctx.supervisor.running(workspace) and not captured:
        workspace = await capture_if_possible(ctx, id)
    try:
        await ctx.supervisor.stop(workspace, even_if_busy=even_if_busy)
    except mounting.Busy:
        raise Refused(
            f"{workspace.name} is in use: a process has its directory or an open file there",
            f"leave {show(workspace.path)} and close its files, or add --force",
        ) from None
    return await capture_if_possible(ctx, id)


async def capture_if_possible(ctx: Context, id: str) -> Workspace:
    """If not, as on a full disk, its journal still has everything."""
    try:
        return await capture_workspace(ctx, id)
    except ProviderDied:
        raise
    except Exception as error:
        log.warning("cannot capture %s: %s", id, explain(error))
        return ctx.lineage.workspace(id)


def called_from_inside(directory: Path, workspace: Workspace) -> bool:
    """The caller's own shell then keeps the mount busy."""
    return within(os.fsencode(directory), workspace.path)
