"""The Python API. Handles hold no connection and no changing state, so threads can share them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from cowfs import client
from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.paths import show
from cowfs.protocol import requests, results
from cowfs.protocol.requests import Address

PathLike = str | os.PathLike[str]


def open(path: PathLike = ".", *, root: bool = False, home: PathLike | None = None) -> "Place":
    """The root or workspace that holds `path`. With `root`, `path` itself is the root."""
    try:
        directory = _absolute(path)
    except FileNotFoundError:
        raise Refused("the current directory no longer exists", "`cd` to the project and try again") from None
    if not os.path.lexists(directory) and not directory.is_relative_to(Home.find(home).mounts):
        raise Refused(f"{show(directory)} does not exist", "name a directory of the project")
    return Place(Home.find(home), Address(directory, is_root=root))


def _absolute(path: PathLike) -> Path:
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
        """Make a workspace from this place as it is now, or from the generation `source`."""
        mount = None if at is None else _absolute(at)
        request = requests.Fork(self._address, name, mount, source, lazy, keep_all, allow_other)
        forked = client.call(self._home, request, results.Forked)
        return Fork(self._home, Address(self._address.directory, id=forked.id), forked)

    def workspace(self, name: str | None = None) -> "Workspace":
        """The workspace of that name under the same root. Without a name, this place, if it is one."""
        own = self._address
        return Workspace(
            self._home, own if name is None else Address(own.directory, name, is_root=own.is_root)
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

    def publish(self, *, dry_run: bool = False) -> results.Published:
        """Merge its changes into the parent. Raises Conflicted and changes nothing if they clash."""
        return client.call(self._home, requests.Publish(self._address, dry_run), results.Published)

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
