"""For each root in use: its reader, and the tasks that watch it and keep its ignored files."""

import logging
import os
from collections.abc import Iterable
from functools import partial

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.linux import directory_identity
from cowfs.paths import show
from cowfs.protocol.streams import explain
from cowfs.root.keeper import default_budget
from cowfs.root.reader import Reader
from cowfs.root.scan import Surroundings
from cowfs.root.watcher import Watcher
from cowfs.settings import load_settings
from cowfs.store.store import Write
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees
from mountd.lineage import Lineage
from mountd.locks import Locks
from mountd.records import Root, Workspace

log = logging.getLogger(__name__)

# Lets the kernel merge a busy writer's events, and mountd do other things.
_DRAIN_PAUSE = 0.02


class Roots:
    def __init__(
        self,
        home: Home,
        trees: Trees,
        contents: Contents,
        lineage: Lineage,
        locks: Locks,
        nursery: trio.Nursery,
    ) -> None:
        self._home = home
        self._trees = trees
        self._contents = contents
        self._lineage = lineage
        self._locks = locks
        self._nursery = nursery
        self._readers: dict[str, Reader] = {}
        self._keeping: dict[str, trio.CancelScope] = {}

    def reader(self, root: Root) -> Reader:
        if root.id not in self._readers:
            watcher = Watcher()
            around = Surroundings(
                root.id, root.path, root.algorithm, self._trees, self._contents, watcher, {}
            )
            self._readers[root.id] = Reader(around, root.tree, root.unsettled)
            self._nursery.start_soon(_watch, watcher)
        return self._readers[root.id]

    async def scan(self, root: Root, suspects: Iterable[bytes] = (), *, lazy: bool = False) -> Root:
        """The root with its present tree, not yet saved. The caller holds its lock."""
        if not os.path.isdir(root.path):
            raise Refused(f"the root {show(root.path)} is gone", "move it back; its workspaces are safe")
        reader = self.reader(root)
        exclude = load_settings(root.path).exclude
        tree: Entry = await trio.to_thread.run_sync(partial(reader.scan, exclude, suspects, lazy=lazy))
        return replace(root, tree=tree, unsettled=sorted(reader.unsettled))

    async def snapshot(self, root: Root, *, lazy: bool = False) -> tuple[Root, list[Write]]:
        """A scan that workspaces will live on. Save both results, then call `keep_in_background`."""
        keeper = self.reader(root).keeper
        while True:
            root = await self.scan(root, lazy=lazy)
            if lazy or await trio.to_thread.run_sync(keeper.keep_sources):
                return root, await trio.to_thread.run_sync(keeper.begin)

    def keep_in_background(self, root: Root) -> None:
        megabytes = load_settings(root.path).keep_budget_mb
        budget = default_budget(self._home.path) if megabytes is None else megabytes << 20
        if running := self._keeping.get(root.id):
            running.cancel()
        scope = self._keeping[root.id] = trio.CancelScope()

        async def keep() -> None:
            with scope:
                try:
                    await self.keep(root, budget)
                except Exception as error:
                    log.error("cannot keep the ignored files of %s: %s", show(root.path), explain(error))

        self._nursery.start_soon(keep)

    async def keep(self, root: Root, budget: int | None) -> None:
        while await trio.to_thread.run_sync(self.reader(root).keeper.keep_some, budget):
            pass

    async def resume_keeping(self, id: str) -> None:
        """After a restart, for the workspaces that an earlier mountd forked."""
        try:
            async with self._locks.hold(id):
                root = self._lineage.root_of(self._lineage.place(id))
                root = await self.scan(root)
                writes = await trio.to_thread.run_sync(self.reader(root).keeper.begin)
                await self._lineage.save(root, writes=writes)
                self.keep_in_background(root)
        except Exception as error:
            log.info("not keeping ignored files: %s", explain(error))

    def is_original(self, workspace: Workspace) -> bool:
        """Whether the root is still the directory that the workspace was forked from."""
        try:
            return directory_identity(self._lineage.root_of(workspace).path) == workspace.root_identity
        except OSError:
            return False


async def _watch(watcher: Watcher) -> None:
    while watcher.inotify:
        await trio.lowlevel.wait_readable(watcher.inotify.fileno())
        await trio.to_thread.run_sync(watcher.drain)
        await trio.sleep(_DRAIN_PAUSE)
