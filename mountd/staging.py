"""Putting a plan's new files beside their target: as copies in a root, and by reference in a mount."""

import errno
from collections.abc import Mapping

import trio

from cowfs.apply.applier import Moved
from cowfs.apply.staging import create_staging, remove_staging, reserve_for_names, stage_copies, staging_names
from cowfs.errors import Refused
from cowfs.merge.plan import Step
from cowfs.paths import show, within
from cowfs.protocol import provider as calls
from cowfs.tree.entry import Entry
from mountd.context import Context
from mountd.records import Place, Workspace

DEAD_MOUNT = (errno.ENOTCONN, errno.ECONNABORTED)


async def stage(
    ctx: Context, target: Place, name: bytes, steps: list[Step], entries: Mapping[bytes, Entry]
) -> None:
    """Raises Moved if the directory is removed meanwhile."""
    provider = ctx.supervisor.serving(target) if isinstance(target, Workspace) else None
    staging = target.path + b"/" + name
    try:
        await trio.to_thread.run_sync(create_staging, staging)
        if provider:
            await provider.call(calls.Stage(name, dict(entries)), type(None))
        else:
            await trio.to_thread.run_sync(stage_copies, ctx.contents, staging, entries)
            await trio.to_thread.run_sync(reserve_for_names, staging, steps)
    except OSError as error:
        is_the_stores = isinstance(error.filename, str) and within(
            error.filename.encode(), ctx.home.path.encode()
        )
        if error.errno in DEAD_MOUNT or is_the_stores:
            raise
        if isinstance(error, FileNotFoundError):
            raise Moved([name]) from None
        raise Refused(
            f"cannot write to {show(target.path)}: {error.strerror}",
            "nothing was changed; mend that and try again",
        ) from error


async def unstage(target: Place) -> None:
    def remove() -> None:
        for name in staging_names(target.id):
            remove_staging(target.path + b"/" + name)

    await trio.to_thread.run_sync(remove)


async def swap_unseen(
    ctx: Context, place: Place, staging: bytes, steps: list[Step], *, only_check: bool
) -> dict[int, int]:
    """The steps that a provider can make by itself, by number, each with its staged inode."""
    provider = ctx.supervisor.running(place) if isinstance(place, Workspace) else None
    if provider is None:
        return {}
    brief = [(n, step.path, step.old.ctime if step.old else None) for n, step in enumerate(steps)]
    return await provider.call(calls.Swap(staging, brief, only_check), dict[int, int])
