"""Taking out of a workspace's history the ignored files that it has since replaced.

Otherwise each `status` or run between two builds would leave one more build on the disk. Source files
stay, as do the generations that someone asked for, and all that an undo needs.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cowfs.errors import Fault
from cowfs.overlay.needs import Needs, need
from cowfs.paths import is_reserved, join
from cowfs.tree.entry import Entry
from cowfs.tree.trees import Trees
from mountd.merges.reversing import touched
from mountd.repositories.differs import Differs
from mountd.state.calls import in_thread
from mountd.state.history import History, was_asked_for
from mountd.state.lineage import Lineage
from mountd.state.locks import Locks
from mountd.state.records import Workspace
from mountd.state.runs import Runs
from mountd.state.tables import GENERATIONS
from mountd.state.transaction import Transaction, Transactions

# The latest generations stay whole, and so do those with little to gain.
_LATEST = 2
_WORTH_IT = 1 << 20


@dataclass
class Thinner:
    trees: Trees
    lineage: Lineage
    history: History
    locks: Locks
    runs: Runs
    transactions: Transactions
    differs: Differs

    async def thin(self, id: str) -> None:
        async with self.locks.lock(id):
            # On a full disk, or with a damaged generation, the other collectors go on without this one.
            with suppress(Fault):
                change = self.transactions.begin()
                if self.lineage.is_live(id) and await in_thread(self._rewrite, change, id):
                    await change.commit()

    def _rewrite(self, change: Transaction, id: str) -> bool:
        """Put the thinned generations and operations of a workspace in `change`. False if there are none."""
        workspace, found = self.lineage.workspace(id), False
        events, differ = self.history.events(workspace), self.differs.of(workspace)
        moments = [(event.time, event.generation) for event in events]
        for run in (each.run for each in self.runs.of({id})):
            moments += [(run.started, run.before), (run.ended or run.started, run.after or run.before)]
        newest_first = list(dict.fromkeys(key for _, key in sorted(moments, reverse=True)))
        for key in set(newest_first[_LATEST:]) - {
            event.generation for event in events if was_asked_for(event)
        }:
            old = self.history.find(workspace, key)
            if old and old.place == id and (gone := self._replaced(old.tree, workspace, ())):
                change.put(GENERATIONS, key, replace(old, tree=self.trees.edit(old.tree, gone), thinned=True))
                found = True
        for operation in self.history.operations(workspace):
            done = operation.merged if operation.target == id else None
            if done and (
                gone := self._replaced(done.before, workspace, touched(differ, done.before, done.after))
            ):
                before, after = (self.trees.edit(tree, gone) for tree in (done.before, done.after))
                change.record(workspace, replace(operation, merged=replace(done, before=before, after=after)))
                found = True
        return found

    def _replaced(self, old: Entry, workspace: Workspace, besides: Container[bytes]) -> dict[bytes, None]:
        found = {
            path: entry for path, entry in self._differing(b"", old, workspace.tree) if path not in besides
        }
        return dict.fromkeys(found) if sum(entry.size for entry in found.values()) >= _WORTH_IT else {}

    def _differing(self, path: bytes, old: Entry, now: Entry | None) -> Iterator[tuple[bytes, Entry]]:
        """The ignored files of `old` that lie in scratch files and are no longer as they were."""
        if now and now.content == old.content:
            return
        if old.is_dir:
            for name, entry in self.trees.children(old).items() if old.has_ignored else ():
                yield from self._differing(join(path, name), entry, self.trees.children(now).get(name))
        elif not old.source_id and not is_reserved(path):
            needs: Needs = {}
            need(needs, old.content)
            if needs:
                yield path, old
