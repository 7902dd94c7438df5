"""A confined command can write in its private repositories. Nothing there may lead mountd out of them."""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from cowfs import landlock
from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.paths import show
from mountd.records import Place, Workspace

T = TypeVar("T")


def was_confined(home: Home, place: Place) -> bool:
    return os.path.isdir(home.door(place.id)) and os.path.isdir(home.private_git(place.id))


def check_contained(home: Home, place: Place) -> None:
    if isinstance(place, Workspace) and was_confined(home, place):
        for path in _ways_out(home, place):
            raise Refused(
                f"{show(path)} may lead out of the repository, and a confined command could write there",
                "delete that, and try again",
            )


def contained(home: Home, place: Place, work: Callable[[], T]) -> T:
    """For `work` that writes there: a command that is still running can add a link after the check."""
    if not was_confined(home, place) or not landlock.is_available():
        return work()
    return landlock.writing_only_in([home.private_git(place.id), home.temporary], work)


def _ways_out(home: Home, workspace: Workspace) -> Iterator[bytes]:
    git_dirs = [record.git_dir for record in workspace.repositories]
    yield from filter(os.path.lexists, (git_dir + b"/commondir" for git_dir in git_dirs))
    # Hooks are often links, and cowfs neither runs nor writes them.
    hooks = {git_dir + b"/hooks" for git_dir in git_dirs}
    for directory, directories, files in os.walk(os.fsencode(home.private_git(workspace.id))):
        if directory not in hooks:
            yield from filter(os.path.islink, (directory + b"/" + name for name in (*directories, *files)))
