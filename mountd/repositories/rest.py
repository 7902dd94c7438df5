"""Making operations and git wait for each other.

An operation that finds git at work raises GitAtWork with nothing changed, lets go of its locks, and is
tried again. One that reads checks afterwards that git has not come by. One that writes also shuts git out.
"""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

import trio

from cowfs.git import activity
from cowfs.git.activity import GitAtWork, StaleLock
from cowfs.git.repository import Repository
from cowfs.root.files import file_clock
from mountd.repositories.private import Repositories
from mountd.state.calls import current_call, in_thread
from mountd.state.records import Place

T = TypeVar("T")
_PATIENCE, _PAUSE = 15, 0.05
# The process that asks. A git command whose hook it runs in waits for it, and so is not waited for.
CALLER: ContextVar[int | None] = ContextVar("caller", default=None)


async def once_git_rests(work: Callable[[], Awaitable[T]]) -> T:
    """Try `work` again while git is at work, for at most 15 seconds or until the request's deadline."""
    call, deadline = current_call(), None
    while True:
        try:
            return await work()
        except GitAtWork:
            deadline = deadline or min(time.time() + _PATIENCE, (call and call.deadline) or float("inf"))
            if time.time() + 4 * _PAUSE > deadline:
                raise
        await trio.sleep(_PAUSE)


async def git_rests(repositories: Repositories, *places: Place) -> "GitRest":
    """Begin a stretch in which git must do nothing in those places. Raises GitAtWork if it is busy now."""
    return await in_thread(GitRest, repositories, places)


class GitRest:
    """A stretch of time in which git has done nothing in some places. Its methods block."""

    def __init__(self, repositories: Repositories, places: Iterable[Place]) -> None:
        self._repositories_of = repositories.of
        self._places = list(places)
        self._began = file_clock()
        self._indexes = {each.index: _version(each) for each in self._repositories()}
        self.check()

    def check(self, *, locked: Iterable[Repository] = ()) -> None:
        """Raises GitAtWork if git is at work now, or has replaced an index since the stretch began."""
        commands, ours = self._check_commands(), {each.index for each in locked}
        for repository in self._repositories():
            if repository.index not in ours:
                activity.check_no_lock(repository, commands)
            version = _version(repository)
            # A repository that only the scan has found had no version at the start.
            is_new = version is not None and self._began <= version[0] <= time.time_ns()
            if version != self._indexes.get(repository.index, None if is_new else version):
                raise GitAtWork(repository.work_tree, "its index keeps changing")

    @contextmanager
    def shutting_out(self, repositories: list[Repository]) -> Iterator[None]:
        with ExitStack() as stack:
            commands = self._check_commands()
            for repository in repositories:
                stack.enter_context(activity.shut_out(repository, commands))
            self.check(locked=repositories)
            yield

    def _check_commands(self) -> list[activity.Command]:
        commands = activity.writing_commands(CALLER.get())
        tops = {top for place in self._places for top in place.layout.values()} if commands else set()
        for work_tree in tops.union(each.work_tree for each in self._repositories() if commands):
            activity.check_no_command(work_tree, commands)
        return commands

    def _repositories(self) -> list[Repository]:
        return [each for place in self._places for each in self._repositories_of(place).values()]


@contextmanager
def shutting_out_to_finish(repositories: list[Repository]) -> Iterator[None]:
    """Shut git out while a decided plan is finished. A stale lock does not stop that."""
    with ExitStack() as stack:
        commands = activity.writing_commands(CALLER.get())
        for repository in repositories:
            activity.check_no_command(repository.work_tree, commands)
            with suppress(StaleLock):
                stack.enter_context(activity.shut_out(repository, commands))
        yield


def wait_for_commands(work_trees: Iterable[bytes]) -> None:
    """Block while a git command that needs no lock, as `git clean`, is running in one of them."""
    deadline, work_trees = time.monotonic() + _PATIENCE, list(work_trees)
    while time.monotonic() < deadline:
        with suppress(GitAtWork):
            commands = activity.writing_commands(CALLER.get())
            for work_tree in work_trees:
                activity.check_no_command(work_tree, commands)
            return
        time.sleep(_PAUSE)


def _version(repository: Repository) -> tuple[int, int, int] | None:
    """A value that changes with a repository's index. It lacks the ctime, which our own links change."""
    with suppress(OSError):
        found = os.stat(repository.index)
        return found.st_mtime_ns, found.st_ino, found.st_size
    return None
