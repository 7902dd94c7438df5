"""Putting a plan's new files beside their target: as copies in a root, and by reference in a mount."""

from collections.abc import Mapping

from cowfs.apply.applier import Moved
from cowfs.apply.staging import create_staging, remove_staging, reserve_for_names, stage_copies, staging_names
from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.merge.plan import Step
from cowfs.paths import show, within
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Entry
from mountd.backends.interface import DEAD_MOUNT, Backend
from mountd.state.calls import in_thread
from mountd.state.records import Place, Workspace


async def stage(
    home: Home,
    contents: Contents,
    backend: Backend,
    target: Place,
    name: bytes,
    steps: list[Step],
    entries: Mapping[bytes, Entry],
) -> None:
    """Put `entries` in the target's hidden directory `name`. Raises Moved if that is removed meanwhile."""
    if isinstance(target, Workspace):
        backend.check_mounted(target)
    staging = target.path + b"/" + name
    try:
        await in_thread(create_staging, staging)
        if isinstance(target, Workspace):
            await backend.stage(target, name, entries)
        else:
            await in_thread(stage_copies, contents, staging, entries)
            await in_thread(reserve_for_names, staging, steps)
    except OSError as error:
        is_the_stores = isinstance(error.filename, str) and within(error.filename, home.path)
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

    await in_thread(remove)
