"""Comparing the trees of a place by the rules of its repositories and settings."""

from collections.abc import Callable
from dataclasses import dataclass

from cowfs.tree.contents import Contents
from cowfs.tree.diff import Change, Differ
from cowfs.tree.trees import Trees
from mountd.repositories.private import Repositories
from mountd.roots.readers import Roots
from mountd.state.lineage import Lineage
from mountd.state.records import Place, Workspace


@dataclass
class Differs:
    trees: Trees
    contents: Contents
    lineage: Lineage
    roots: Roots
    repositories: Repositories

    def of(self, place: Place) -> Differ:
        """A differ for two trees of one place."""
        return self._differ(place, place, [])

    def for_merge(self, workspace: Workspace, *, into_it: bool = False) -> Differ:
        """A differ for merging a workspace into its parent, or the parent into the workspace."""
        target = workspace if into_it else self.lineage.if_there(workspace.parent) or workspace
        is_left_out = self.left_out(workspace)
        return self._differ(
            workspace, target, [lambda change: is_left_out(change.path)] if is_left_out else []
        )

    def left_out(self, workspace: Workspace) -> Callable[[bytes], bool] | None:
        """A test for the paths that scans of the parent leave out, and that a merge must not touch."""
        root = self.lineage.root_of(workspace)
        return self.roots.left_out(root) if workspace.parent == root.id else None

    def _differ(self, place: Place, target: Place, hidden: list[Callable[[Change], bool]]) -> Differ:
        if isinstance(place, Workspace) and any(unpopulated := self.repositories.unpopulated(place)):
            hidden = [unpopulated.hides, *hidden]
        algorithm = self.lineage.root_of(place).algorithm
        return Differ(self.trees, self.contents, algorithm, hidden, self.repositories.of(target))
