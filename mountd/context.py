"""What every operation works with."""

import trio

from cowfs.home import Home
from cowfs.installation import code_digest
from cowfs.protocol import results
from cowfs.store.store import Store
from cowfs.tree.contents import Contents
from cowfs.tree.diff import Differ
from cowfs.tree.trees import Trees
from mountd.approvals import Approvals
from mountd.history import History
from mountd.lineage import Lineage
from mountd.locks import Locks
from mountd.private_git import PrivateGit
from mountd.records import Place, Workspace
from mountd.roots import Roots
from mountd.spare import Spare
from mountd.supervisor import Supervisor


class Context:
    def __init__(self, home: Home, store: Store, spare: Spare, nursery: trio.Nursery) -> None:
        self.home = home
        self.code = code_digest()
        self.store = store
        self.trees = Trees(store)
        self.contents = Contents(home, store)
        self.nursery = nursery
        self.git = PrivateGit(home, self.trees, self.contents)
        self.history = History(store)
        self.approvals = Approvals()
        self.locks = Locks()
        self.lineage = Lineage(home, store)
        self.roots = Roots(home, self.trees, self.contents, self.lineage, self.locks, nursery)
        self.supervisor = Supervisor(home, spare, self.lineage, self.locks, nursery)

    def differ(self, place: Place) -> Differ:
        algorithm = self.lineage.root_of(place).algorithm
        if isinstance(place, Workspace):
            return Differ(self.trees, self.contents, algorithm, hides=self.git.unpopulated(place).hides)
        return Differ(self.trees, self.contents, algorithm)

    def merge_differ(self, workspace: Workspace) -> Differ:
        """Blind to what the last scan left out of the parent, which is neither deleted nor free to write."""
        root = self.lineage.root_of(workspace)
        differ = self.differ(workspace)
        differ.exclude = self.roots.reader(root).exclude if workspace.parent == root.id else None
        return differ

    def state(self, workspace: Workspace) -> results.State:
        if not self.supervisor.running(workspace):
            return "unmounted"
        return "conflicted" if workspace.rebasing else "mounted"
