"""The record of each command under `exec`."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cowfs.home import OWN_LEASE, Home
from cowfs.protocol.results import Run
from cowfs.store.store import Store, Table, Write
from cowfs.system.linux import mounts
from cowfs.system.namespaces import end_namespaces, namespace_of, processes
from mountd.owners import Owner


class Recorded(Struct, frozen=True):
    run: Run
    workspace: str
    owner: Owner
    # The digest of its workspace's source files before it, and after.
    sources: tuple[bytes, bytes | None]
    cancelled: bool = False


class Runs:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._runs = {each.run.id: each for each in self.stored(store)}

    @staticmethod
    def stored(store: Store) -> list[Recorded]:
        return [msgspec.msgpack.decode(data, type=Recorded) for data in store.records(Table.RUNS)]

    def get(self, id: str) -> Recorded | None:
        recorded = self._runs.get(id)
        if recorded is None or recorded.run.state != "running" or recorded.owner.is_alive:
            return recorded
        # Its owner found no mountd to tell, and left a note; or was killed.
        with suppress(FileNotFoundError, ValueError):
            note = Path(f"{self._home.run(id)}.exit")
            code, timed_out = map(int, note.read_text().split())
            return ended(recorded, code, bool(timed_out), note.stat().st_mtime)
        return ended(recorded, None, False, None)

    def of(self, workspaces: set[str]) -> list[Recorded]:
        found = (self.get(id) for id, each in self._runs.items() if each.workspace in workspaces)
        return sorted(filter(None, found), key=lambda each: each.run.started)

    def running(self) -> list[Recorded]:
        return [each for each in self._runs.values() if each.run.state == "running"]

    def write(self, recorded: Recorded) -> Write:
        self._runs[recorded.run.id] = recorded
        return Table.RUNS, recorded.run.id.encode(), msgspec.msgpack.encode(recorded)

    def forget(self, id: str) -> None:
        self._runs.pop(id, None)


def ended(recorded: Recorded, code: int | None, timed_out: bool, when: float | None) -> Recorded:
    state = (
        "cancelled"
        if recorded.cancelled
        else "timed out"
        if timed_out
        else "passed"
        if code == 0
        else "failed"
    )
    run = replace(recorded.run, state="lost" if code is None and not recorded.cancelled else state)
    return replace(recorded, run=replace(run, code=code, ended=when or time.time()))


def end_run(recorded: Recorded) -> None:
    """Blocks. bubblewrap has the run's id in its environment, and so does its child in the namespace."""
    mark, namespaces = f"\0{OWN_LEASE}={recorded.run.id}\0".encode(), set()
    for pid, namespace in processes():
        with suppress(OSError):
            if mark in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
                namespaces.add(namespace)
    end_namespaces(namespaces - {namespace_of(os.getpid()), namespace_of(recorded.owner.pid)})


def end_orphans(devices: set[int], roots: set[bytes], spared: int | None) -> None:
    """Blocks. Every process that has one of those mounts over a root's path, as `exec` arranges."""
    spare = {namespace_of(os.getpid()), spared and namespace_of(spared)}
    doomed = set()
    for namespace, pid in {
        namespace: pid for pid, namespace in processes() if namespace not in spare
    }.items():
        with suppress(OSError):
            if any(mount.device in devices and mount.path in roots for mount in mounts(pid)):
                doomed.add(namespace)
    end_namespaces(doomed)
