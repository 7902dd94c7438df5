"""Roots and workspaces: who they are, and whose children."""

import os
import re
from collections.abc import Iterable

import msgspec
import trio

from cowfs.discovery import check_root, top_level
from cowfs.errors import Refused
from cowfs.git.repository import Repository
from cowfs.home import Home
from cowfs.linux import mounts
from cowfs.paths import quote, show, within
from cowfs.protocol.requests import Address
from cowfs.store.store import Store, Table, Write
from mountd.records import Place, Root, Workspace, new_id

MAX_NAME = 64
_NAME = re.compile(r"\w[\w.+@-]*")


def bare_name(name: str) -> str:
    return name.removeprefix("agents/")


def check_name(name: str) -> None:
    if len(name.encode()) > MAX_NAME or not _NAME.fullmatch(name):
        raise Refused(
            f"{quote(name)} cannot be the name of a workspace",
            f"use up to {MAX_NAME} letters, digits and . _ - + @, starting with a letter or digit",
        )


class Lineage:
    """Records are immutable: after waiting for a lock, get them again by id."""

    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        roots = (msgspec.msgpack.decode(data, type=Root) for data in store.records(Table.ROOTS))
        workspaces = (
            msgspec.msgpack.decode(data, type=Workspace) for data in store.records(Table.WORKSPACES)
        )
        self._roots = {root.id: root for root in roots}
        self._workspaces = {each.id: each for each in workspaces if each.trashed is None}

    def places(self) -> list[Place]:
        return [*self._roots.values(), *self._workspaces.values()]

    def workspaces(self, root: str | None = None) -> list[Workspace]:
        found = (each for each in self._workspaces.values() if root in (None, each.root))
        return sorted(found, key=lambda each: each.created)

    def place(self, id: str) -> Place:
        return self._roots.get(id) or self.workspace(id)

    def workspace(self, id: str) -> Workspace:
        if id not in self._workspaces:
            raise Refused(
                "the workspace has been discarded", "`cowfs log` in its parent has its last generation"
            )
        return self._workspaces[id]

    def even_if_trashed(self, id: str) -> Place:
        if id in self._roots or id in self._workspaces:
            return self.place(id)
        return msgspec.msgpack.decode(
            self._store.record(Table.WORKSPACES, id.encode()) or b"", type=Workspace
        )

    def is_live(self, id: str) -> bool:
        return id in self._workspaces

    def root_of(self, place: Place) -> Root:
        return self._roots[place.id if isinstance(place, Root) else place.root]

    def root_above(self, root: Root) -> Root | None:
        """Another root with workspaces that holds this one."""
        roots = (self._roots[each.root] for each in self._workspaces.values() if each.root != root.id)
        return next((other for other in roots if within(root.path, other.path)), None)

    def below(self, place: Place) -> list[Workspace]:
        """Its descendants, each before its own."""
        children: dict[str, list[Workspace]] = {}
        for each in reversed(self.workspaces(self.root_of(place).id)):
            children.setdefault(each.parent, []).append(each)
        found, stack = [], children.get(place.id, [])
        while stack:
            found.append(stack.pop())
            stack += children.get(found[-1].id, [])
        return found

    def named(self, root: Root, name: str) -> Workspace | None:
        return next((each for each in self.workspaces(root.id) if each.name == bare_name(name)), None)

    async def save(self, *places: Place, writes: Iterable[Write] = ()) -> None:
        """One transaction, which also makes every object put so far durable."""
        changes = list(writes)
        for place in places:
            key = place.id.encode()
            if isinstance(place, Root):
                changes.append((Table.ROOT_PATHS, key, place.path))
            changes.append(
                (
                    Table.ROOTS if isinstance(place, Root) else Table.WORKSPACES,
                    key,
                    msgspec.msgpack.encode(place),
                )
            )
        await trio.to_thread.run_sync(self._store.commit, changes)
        for place in places:
            if isinstance(place, Root):
                self._roots[place.id] = place
            elif place.trashed is None:
                self._workspaces[place.id] = place
            else:
                self._workspaces.pop(place.id, None)

    async def caller(self, address: Address, *, forking: bool = False) -> Place:
        """The place that holds the caller's directory. A new root is registered."""
        directory = os.fsencode(address.directory)
        inside = [each for each in self._workspaces.values() if within(directory, each.path)]
        # Under `exec`, a workspace is also at the paths of its ancestors.
        if address.device is not None and self._workspaces:
            paths = {mount.path for mount in mounts() if mount.device == address.device}
            inside = [each for each in self._workspaces.values() if each.path in paths] or inside
        if inside:
            return inside[0]
        if within(directory, os.fsencode(self._home.path)):
            raise Refused(
                f"{show(directory)} is in cowfs's state directory, and in no workspace", "`cd` to the project"
            )
        path = directory if address.is_root else await trio.to_thread.run_sync(top_level, directory)
        known = self._known_root(path, or_above=not forking and not address.is_root)
        if known and not forking:
            return known
        check_root(path, self._home, explicit=address.is_root)
        if known:
            return known
        repository = await trio.to_thread.run_sync(Repository.at, path)
        root = self._known_root(path, or_above=False) or Root(
            new_id(), path, repository.algorithm if repository else "sha1"
        )
        if root.id not in self._roots:
            # Before the wait, so that a second caller finds this one.
            self._roots[root.id] = root
            try:
                await self.save(root)
            except BaseException:
                del self._roots[root.id]
                raise
        return root

    def _known_root(self, path: bytes, *, or_above: bool) -> Root | None:
        """With `or_above`, a root with workspaces further up is preferred to one without."""
        in_use = {each.root for each in self._workspaces.values()} if or_above else set()
        found = [
            r for r in self._roots.values() if r.path == path or (r.id in in_use and within(path, r.path))
        ]
        if any(root.path == path for root in found) and os.path.lexists(path + b"/.git"):
            found = [root for root in found if root.path == path]
        return max(found, key=lambda root: (root.id in in_use, len(root.path)), default=None)

    async def find(self, address: Address, *, forking: bool = False) -> Place:
        if address.id is not None:
            return self.workspace(address.id)
        caller = await self.caller(address, forking=forking and address.name is None)
        if address.name is None:
            return caller
        root = self.root_of(caller)
        workspace = self.named(root, address.name)
        if workspace is None:
            raise Refused(
                f"{show(root.path)} has no workspace named {quote(address.name)}",
                "`cowfs agents` lists those that it has",
            )
        return workspace

    async def find_workspace(self, address: Address) -> Workspace:
        place = await self.find(address)
        if isinstance(place, Root):
            raise Refused(
                f"{show(address.directory)} is not inside a workspace", "name one; `cowfs agents` lists them"
            )
        return place

    async def own_child(self, address: Address, verb: str) -> Workspace:
        """A workspace that the caller may publish or discard: its direct child, or itself."""
        workspace = await self.find_workspace(address)
        if address.id is None and (await self.caller(address)).id not in (workspace.id, workspace.parent):
            raise Refused(
                f"cannot {verb} {workspace.name} from here: only its direct parent can",
                f"run the command in {show(self.place(workspace.parent).path)}",
            )
        return workspace
