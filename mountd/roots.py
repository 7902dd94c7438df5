"""For each root in use: its reader, and the tasks that watch it and keep its ignored files."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from functools import partial
from stat import S_IFDIR

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.git.repository import Repository
from cowfs.home import Home
from cowfs.paths import ancestors, join, show
from cowfs.protocol.streams import explain
from cowfs.root.keeper import default_budget
from cowfs.root.reader import Reader
from cowfs.root.scan import Surroundings
from cowfs.root.sources import SourceFiles
from cowfs.root.watcher import Watcher
from cowfs.settings import load_settings
from cowfs.store.store import Write
from cowfs.system.linux import directory_identity
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Entry, InRoot
from cowfs.tree.trees import Trees
from mountd.lineage import Lineage
from mountd.locks import Locks
from mountd.records import Root, Workspace

log = logging.getLogger(__name__)

# Lets the kernel merge a busy writer's events, and mountd do other things.
_DRAIN_PAUSE = 0.02
# No event tells of a commit, or of a change where the watcher has lost track.
_UNWATCHED_PAUSE = 60
_PAUSE_WITHOUT_WATCHES = 5
# Source files get their watches in batches, once the command that made the walk has had its answer.
_WATCH_DELAY, _WATCH_BATCH = 0.1, 1000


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
        self._watching: dict[str, trio.CancelScope] = {}
        self._changed: dict[str, trio.Event] = {}
        self._keeping: dict[str, trio.CancelScope] = {}
        self._tending: dict[str, trio.CancelScope] = {}

    def reader(self, root: Root) -> Reader:
        if root.id not in self._readers:
            watcher = Watcher()
            around = Surroundings(
                root.id, root.path, root.algorithm, self._trees, self._contents, watcher, {}
            )
            self._readers[root.id] = Reader(around, root.tree, root.unsettled)
            self._watching[root.id] = trio.CancelScope()
            self._nursery.start_soon(self._watch, root.id, watcher, self._watching[root.id])
        return self._readers[root.id]

    def trees(self) -> dict[str, Entry]:
        return {id: reader.tree for id, reader in dict(self._readers).items() if reader.tree}

    def forget(self, id: str) -> None:
        for scopes in (self._keeping, self._tending, self._watching):
            if id in scopes:
                scopes.pop(id).cancel()
        if reader := self._readers.pop(id, None):
            reader.sources.close()
        self._contents.forget(id)

    def repositories(self, root: Root) -> dict[bytes, Repository]:
        """As of the last scan, by their directory in its tree."""
        return {
            join(prefix, inner): checkout.repository
            for prefix, part in root.parts.items()
            if (reader := self._readers.get(part.id))
            for inner, checkout in dict(reader.root.checkouts).items()
            if checkout.repository
        }

    def left_out(self, root: Root) -> Callable[[bytes], bool] | None:
        """Tells the paths that the last scan could not have had."""
        rules = {
            p: self._readers[part.id].exclude for p, part in root.parts.items() if part.id in self._readers
        }

        def test(path: bytes) -> bool:
            prefix, _, rest = path.partition(b"/") if root.several else (b"", b"", path)
            rule = rules.get(prefix)
            return prefix not in root.parts or bool(rule and any(map(rule.match, (rest, *ancestors(rest)))))

        return test if root.several or any(rules.values()) else None

    def changes(self, id: str) -> list[Callable[[], Awaitable[object]]]:
        """One of them returns when something changes in that root after this call."""
        if self._lineage.is_live(id):
            return []
        readers = filter(None, map(self._readers.get, self._lineage.part_ids(id)))
        pause = (
            _UNWATCHED_PAUSE if all(r.root.watcher.is_watching for r in readers) else _PAUSE_WITHOUT_WATCHES
        )
        waits: list[Callable[[], Awaitable[object]]] = [partial(trio.sleep, pause)]
        return waits + [
            self._changed.setdefault(part, trio.Event()).wait for part in self._lineage.part_ids(id)
        ]

    async def scan(self, root: Root, suspects: Iterable[bytes] = (), *, lazy: bool = False) -> Root:
        """The root with its present tree, not yet saved. The caller holds its lock."""
        if root.several:
            split = [path.partition(b"/") for path in suspects]
            parts = {
                prefix: await self.scan(part, [path for top, _, path in split if top == prefix], lazy=lazy)
                for prefix, part in self._lineage.parts_of(root).items()
            }
            return self._joined(root, parts)
        if not os.path.isdir(root.path):
            raise Refused(f"the root {show(root.path)} is gone", "move it back; its workspaces are safe")
        reader = self.reader(root)
        exclude, earlier, walks = load_settings(root.path).exclude, reader.tree, reader.walks
        tree: Entry = await trio.to_thread.run_sync(partial(reader.scan, exclude, suspects, lazy=lazy))
        if tree != earlier:
            self._signal(root.id)
        if reader.walks != walks and not reader.root.watcher.has_lost_track:
            if earlier_task := self._tending.get(root.id):
                earlier_task.cancel()
            self._tending[root.id] = trio.CancelScope()
            self._nursery.start_soon(self._tend, reader.sources, self._tending[root.id])
        return replace(root, tree=tree, unsettled=sorted(reader.unsettled))

    async def _tend(self, sources: SourceFiles, scope: trio.CancelScope) -> None:
        """From one walk to the next, spare each scan the work of watching the source files."""
        with scope, ExitStack() as stack:
            await trio.sleep(_WATCH_DELAY)
            while sources.waiting:
                await trio.to_thread.run_sync(sources.catch_up, _WATCH_BATCH)
            if (events := await trio.to_thread.run_sync(sources.events)) is not None:
                stack.callback(os.close, events)
                while sources.has_events:
                    await trio.lowlevel.wait_readable(events)
                    await trio.to_thread.run_sync(sources.catch_up, _WATCH_BATCH)
                    await trio.sleep(_WATCH_DELAY)

    def _joined(self, root: Root, parts: dict[bytes, Root]) -> Root:
        tree = {prefix: part.tree for prefix, part in parts.items() if part.tree}
        top = replace(next(iter(tree.values())), mode=S_IFDIR | 0o755, inode=1, xattrs=None)
        return replace(root, tree=self._trees.put(top, tree))

    async def snapshot(self, root: Root, *, lazy: bool = False) -> tuple[Root, list[Write]]:
        """A scan that workspaces will live on. Save both results, then call `keep_in_background`."""
        if root.several:
            parts = {}
            for prefix, part in self._lineage.parts_of(root).items():
                parts[prefix], writes = await self.snapshot(part, lazy=lazy)
                await self._lineage.save(parts[prefix], writes=writes)
            return self._joined(root, parts), []
        keeper = self.reader(root).keeper
        keeper.doubt_unkept(also_waiting=False)
        while True:
            root = await self.scan(root, lazy=lazy)
            if lazy or await trio.to_thread.run_sync(keeper.keep_sources):
                return root, await trio.to_thread.run_sync(keeper.begin)

    def doubt(self, lost: Iterable[InRoot]) -> None:
        for content in lost:
            if reader := self._readers.get(content.root):
                reader.keeper.doubt([content])

    def doubt_unkept(self, root: Root) -> None:
        """Before the snapshot that `keep_all` is for. The caller holds its lock."""
        for part in self._lineage.parts_of(root).values():
            self.reader(part).keeper.doubt_unkept(also_waiting=True)

    def keep_in_background(self, root: Root) -> None:
        for part in self._lineage.parts_of(root).values():
            self._keep_in_background(part)

    async def keep_all(self, root: Root) -> None:
        for part in self._lineage.parts_of(root).values():
            await self._keep(part, None)

    def _keep_in_background(self, root: Root) -> None:
        megabytes = load_settings(root.path).keep_budget_mb
        budget = default_budget(self._home.path) if megabytes is None else megabytes << 20
        if running := self._keeping.get(root.id):
            running.cancel()
        scope = self._keeping[root.id] = trio.CancelScope()

        async def keep() -> None:
            with scope:
                try:
                    await self._keep(root, budget)
                except Exception as error:
                    log.warning("cannot keep the ignored files of %s: %s", show(root.path), explain(error))

        self._nursery.start_soon(keep)

    async def _keep(self, root: Root, budget: int | None) -> None:
        keeper, more = self.reader(root).keeper, True
        while more:
            async with self._locks.hold():
                more = await trio.to_thread.run_sync(keeper.keep_some, budget)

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

    def replaced(self, workspace: Workspace) -> bytes | None:
        """A root that is no longer the directory that the workspace was forked from."""
        for prefix, path in self._lineage.root_of(workspace).layout.items():
            try:
                if directory_identity(path) != workspace.root_identities[prefix]:
                    return path
            except OSError:
                return path
        return None

    def _signal(self, id: str) -> None:
        if id in self._changed:
            self._changed.pop(id).set()

    async def _watch(self, id: str, watcher: Watcher, scope: trio.CancelScope) -> None:
        with scope:
            while watcher.inotify:
                await trio.lowlevel.wait_readable(watcher.inotify.fileno())
                await trio.to_thread.run_sync(watcher.drain)
                self._signal(id)
                await trio.sleep(_DRAIN_PAUSE)
        watcher.close()
