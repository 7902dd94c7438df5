"""The Python API. Handles hold no connection and no changing state, so threads can share them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Self

from msgspec.structs import replace

from cowfs import client
from cowfs.errors import Refused
from cowfs.home import INSIDE_EXEC, Home
from cowfs.paths import mentions, show
from cowfs.protocol import requests, results
from cowfs.protocol.requests import Address

if TYPE_CHECKING:
    from cowfs.execution.process import Execution

PathLike = str | os.PathLike[str]


def open(path: PathLike = ".", *, root: bool = False, home: PathLike | None = None) -> "Place":
    """The root or workspace that holds `path`. With `root`, `path` itself is the root."""
    try:
        directory = _absolute(path)
    except FileNotFoundError:
        raise Refused("the current directory no longer exists", "`cd` to the project and try again") from None
    # It may be in a mount that has yet to come back.
    if not os.path.lexists(directory) and os.path.exists(Home.find(home).store):
        start_daemon(home)
    if not os.path.lexists(directory):
        raise Refused(f"{show(directory)} does not exist", "name a directory of the project")
    device = directory.stat().st_dev if INSIDE_EXEC in os.environ else None
    return Place(Home.find(home), Address(directory, is_root=root, device=device))


def _absolute(path: PathLike) -> Path:
    if "\0" in os.fspath(path):
        raise Refused(f"{show(path)} is not a path", "take the NUL character out")
    return Path(os.path.realpath(os.path.expanduser(path)))


class Place:
    """A root or a workspace."""

    def __init__(self, home: Home, address: Address) -> None:
        self._home = home
        self._address = address

    def fork(
        self,
        name: str | None = None,
        *,
        at: PathLike | None = None,
        source: str | None = None,
        lazy: bool = False,
        keep_all: bool = False,
        allow_other: bool = False,
    ) -> "Fork":
        """Make a workspace from this place as it is now, or from `source`: a generation or a git revision."""
        mount = None if at is None else _absolute(at)
        request = requests.Fork(self._address, name, mount, source, lazy, keep_all, allow_other)
        forked = client.call(self._home, request, results.Forked)
        names_root = mentions(os.fsencode(forked.root)).search
        for variable in (b"PATH", b"VIRTUAL_ENV"):
            if names_root(os.environb.get(variable, b"")):
                forked.warnings.append(
                    f"{variable.decode()} names the root, so tools may run its code; "
                    f"use `cowfs exec {forked.name}`"
                )
        return Fork(self._home, Address(self._address.directory, id=forked.id), forked)

    def workspace(self, name: str | None = None) -> "Workspace":
        """The workspace of that name under the same root. Without a name, this place, if it is one."""
        return Workspace(
            self._home, self._address if name is None else replace(self._address, name=name, id=None)
        )

    def agents(self) -> results.Agents:
        """Every workspace of the root, parents first."""
        return client.call(self._home, requests.ListAgents(self._address), results.Agents)

    def capture(self, message: str = "") -> str:
        """Record the present state, and return its generation."""
        return client.call(self._home, requests.Capture(self._address, message), results.Captured).generation

    def log(self) -> list[results.Event]:
        """Generations and operations, newest first."""
        return client.call(self._home, requests.GetLog(self._address), results.Log).events

    def undo(self, operation: str | None = None) -> results.Undone:
        """Take back that publish, rebase, restore or discard; by default the root's last one."""
        return client.call(self._home, requests.Undo(self._address, operation), results.Undone)


class Workspace(Place):
    def locate(self) -> results.Located:
        return client.call(self._home, requests.Locate(self._address), results.Located)

    @property
    def name(self) -> str:
        return self.locate().name

    @property
    def path(self) -> Path:
        return self.locate().mount

    def status(self) -> results.Status:
        return client.call(self._home, requests.GetStatus(self._address), results.Status)

    def diff(
        self,
        paths: Sequence[PathLike] = (),
        *,
        against: str | None = None,
        format: Literal["patch", "stat", "none"] = "patch",
    ) -> results.Diff:
        """Its own changes since its base, or since the workspace or generation `against`."""
        request = requests.GetDiff(self._address, format, against, [Path(path) for path in paths])
        return client.call(self._home, request, results.Diff)

    def rebase(self) -> results.Rebased:
        """Merge the parent's changes in. Raises Conflicted after leaving markers in the files."""
        return client.call(self._home, requests.Rebase(self._address, "start"), results.Rebased)

    def continue_rebase(self) -> results.Rebased:
        return client.call(self._home, requests.Rebase(self._address, "continue"), results.Rebased)

    def abort_rebase(self) -> results.Rebased:
        return client.call(self._home, requests.Rebase(self._address, "abort"), results.Rebased)

    def restore(self, generation: str, paths: Sequence[PathLike] = ()) -> results.Restored:
        """Put its source files, or only `paths`, back to a generation."""
        request = requests.Restore(self._address, generation, [Path(path) for path in paths])
        return client.call(self._home, request, results.Restored)

    def publish(self, *, dry_run: bool = False) -> results.Published:
        """Merge its changes into the parent. Conflicted and Held mean that nothing changed."""
        return client.call(self._home, requests.Publish(self._address, dry_run), results.Published)

    def publish_branch(self, branch: str, *, dry_run: bool = False) -> results.PublishedBranch:
        """Hand its own commits and uncommitted work to the parent's repository as `branch`."""
        request = requests.PublishBranch(self._address, branch, dry_run)
        return client.call(self._home, request, results.PublishedBranch)

    def run(
        self,
        command: Sequence[PathLike],
        *,
        timeout: float | None = None,
        same_path: bool = False,
        confine: bool = False,
        env: Mapping[str, str] | None = None,
        stdin: IO[Any] | None = None,
        stdout: IO[Any] | None = None,
        stderr: IO[Any] | None = None,
    ) -> results.Ran:
        """Run `command` in the workspace, which also covers the paths of the root and its other ancestors."""
        if timeout is not None and not timeout > 0:
            raise Refused(f"the timeout is {timeout}", "give a positive number of seconds, or None")
        with self.start(
            command, same_path=same_path, confine=confine, env=env, stdio=(stdin, stdout, stderr)
        ) as execution:
            return execution.wait(timeout)

    def start(
        self,
        command: Sequence[PathLike],
        *,
        same_path: bool = False,
        confine: bool = False,
        env: Mapping[str, str] | None = None,
        stdio: Sequence[IO[Any] | None] = (None, None, None),
    ) -> "Execution":
        """As `run`, without waiting. Leaving the result as a context manager ends the command."""
        from cowfs.execution.enclosure import Options
        from cowfs.execution.process import Execution

        enclosure = client.call(self._home, requests.Enclose(self._address), results.Enclosure)
        options = Options(self._home, same_path, confine, os.environ if env is None else env)
        return Execution(enclosure, options, command, stdio)

    def unmount(self, *, force: bool = False) -> results.Located:
        return client.call(self._home, requests.Unmount(self._address, force), results.Located)

    def mount(self, at: PathLike | None = None) -> results.Located:
        request = requests.Mount(self._address, None if at is None else _absolute(at))
        return client.call(self._home, request, results.Located)

    def discard(self, *, force: bool = False) -> results.Discarded:
        """Move it and its descendants to the trash."""
        return client.call(self._home, requests.Discard(self._address, force), results.Discarded)


class Fork(Workspace):
    """A workspace just made. As a context manager it is discarded on leaving."""

    def __init__(self, home: Home, address: Address, forked: results.Forked) -> None:
        super().__init__(home, address)
        self.forked = forked

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.locate()
        except Refused:
            return
        self.discard(force=True)


def start_daemon(home: PathLike | None = None) -> results.Daemon:
    return client.call(Home.find(home), requests.GetDaemon(), results.Daemon)


def daemon_status(home: PathLike | None = None) -> results.Daemon:
    return _if_running(home, requests.GetDaemon())


def stop_daemon(home: PathLike | None = None) -> results.Daemon:
    """Unmount everything cleanly. The next call brings the mounts back."""
    return _if_running(home, requests.StopDaemon())


def _if_running(home: PathLike | None, request: requests.Request) -> results.Daemon:
    with suppress(client.NotRunning):
        return client.call(Home.find(home), request, results.Daemon, start=False)
    return results.Daemon(None, [])
