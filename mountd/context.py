"""What every operation works with."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from cowfs.git.repository import Repository
from cowfs.home import Home
from cowfs.protocol import results
from cowfs.protocol.provider import CountRequests
from cowfs.store.store import Store
from cowfs.tree.contents import Contents
from cowfs.tree.diff import Differ
from cowfs.tree.trees import Trees
from mountd.addresses import Addresses
from mountd.approvals import Approvals
from mountd.doors import Doors
from mountd.feed import Feed
from mountd.history import History
from mountd.leases import Leases
from mountd.lineage import Lineage
from mountd.locks import Locks, within_the_deadline
from mountd.private_git import PrivateGit
from mountd.records import Place, Workspace
from mountd.roots import Roots
from mountd.runs import Runs
from mountd.sessions import Sessions
from mountd.spare import Spare
from mountd.supervisor import ProviderDied, Supervisor
from mountd.upgrades import Upgrades


class Context:
    def __init__(self, home: Home, store: Store, spare: Spare, nursery: trio.Nursery) -> None:
        self.home = home
        self.upgrades = Upgrades()
        self.store = store
        self.trees = Trees(store)
        self.contents = Contents(home, store)
        self.nursery = nursery
        self.spare = spare
        self.stopping = False
        # What a repair did before the store could be opened, until `fsck` has reported it.
        self.repairs: list[str] = []
        self.git = PrivateGit(home, self.trees, self.contents)
        self.history = History(store)
        self.approvals = Approvals()
        self.feed = Feed()
        self.runs = Runs(home, store)
        self.sessions = Sessions(store)
        self.leases = Leases(home)
        self.doors = Doors(home, nursery)
        self.lineage = Lineage(home, store, self.feed)
        self.addresses = Addresses(home, self.lineage)
        self.locks = Locks(self.lineage.part_ids)
        self.roots = Roots(home, self.trees, self.contents, self.lineage, self.locks, nursery)
        self.supervisor = Supervisor(home, spare, self.lineage, self.locks, nursery)
        # For each follower that has a task: why it stays behind, if it does.
        self.followers: dict[str, str | None] = {}
        # What `agents` last worked out, by the trees that it came from.
        self.forecasts: dict[object, object] = {}

    def repositories(self, place: Place) -> dict[bytes, Repository]:
        """Its repositories, by their directory in its tree. A root's are known from its last scan."""
        if isinstance(place, Workspace):
            return {record.prefix: self.git.repository(place, record) for record in place.repositories}
        return self.roots.repositories(place)

    def differ(
        self, place: Place, blind: Callable[[bytes], bool] | None = None, target: Place | None = None
    ) -> Differ:
        algorithm = self.lineage.root_of(place).algorithm
        unpopulated = self.git.unpopulated(place) if isinstance(place, Workspace) else None
        tests = [*([unpopulated.hides] if unpopulated and any(unpopulated) else [])]
        tests += [lambda change: blind(change.path)] if blind else []
        return Differ(self.trees, self.contents, algorithm, tests, self.repositories(target or place))

    def left_out(self, workspace: Workspace) -> Callable[[bytes], bool] | None:
        """What the last scan left out of the parent, which is neither deleted nor free to write."""
        root = self.lineage.root_of(workspace)
        return self.roots.left_out(root) if workspace.parent == root.id else None

    def merge_differ(self, workspace: Workspace, *, into_it: bool = False) -> Differ:
        """For merging a workspace into its parent, or its parent into it."""
        target = workspace if into_it else self.lineage.if_there(workspace.parent)
        return self.differ(workspace, self.left_out(workspace), target)

    async def wait_for(self, child: Workspace) -> None:
        """Before taking its parent's lock, so that a provider that hangs does not hold the parent up."""
        async with self.locks.hold(child.id):
            if provider := self.supervisor.running(child):
                with within_the_deadline(), suppress(ProviderDied):
                    await provider.call(CountRequests(), int)

    @asynccontextmanager
    async def hold_with_parent(self, child: Workspace) -> AsyncIterator[None]:
        await self.wait_for(child)
        async with self.locks.hold(child.parent, child.id):
            yield

    def state(self, workspace: Workspace) -> results.State:
        if not self.supervisor.running(workspace):
            return "unmounted"
        return "conflicted" if workspace.unresolved else "mounted"
