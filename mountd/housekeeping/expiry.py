"""The collectors that drop records: the trash, old generations, and roots that nothing needs."""

import os
import time
from collections import Counter

import msgspec

from cowfs.protocol.results import Collected, Event
from cowfs.settings import load_settings
from cowfs.store.store import Table
from mountd.calls import Answer
from mountd.context import Context
from mountd.records import Operation, Place, Workspace
from mountd.runs import Runs
from mountd.unpublished import describe, unpublished

Keys = set[tuple[Table, bytes]]
# For each place, of those that no command asked for and no operation needs.
_MAX_CAPTURES = 200
# For each follower, of the rebases that it made by itself.
_MAX_REBASES = 200
_MAX_RUNS = 1000
_ANSWER_SECONDS = 3600
# So that its late events are still known for what they are.
_SESSION_SECONDS = 86400


class Expiry:
    """Blocks, and changes nothing. A workspace that is not in the trash is never taken."""

    def __init__(self, ctx: Context, *, now: bool) -> None:
        self._ctx = ctx
        self._before = time.time() - (0 if now else load_settings().trash_days * 86400)
        self.gone: Keys = set()
        self.workspaces: list[Workspace] = []
        self.runs: set[str] = set()
        self.roots: list[str] = []
        self._now = now
        # A line for each workspace with unpublished work that leaves the trash, or stays for that work.
        self.removed: list[str] = []
        self.spared: list[str] = []
        self._spared_ids: set[str] = set()
        self._needed_roots: set[str] = set()
        self.collected = [self._trash(), self._generations(), self._runs(), self._roots()]
        for key, data in ctx.store.items(Table.ANSWERS):
            if now or msgspec.msgpack.decode(data, type=Answer).time < time.time() - _ANSWER_SECONDS:
                self.gone.add((Table.ANSWERS, key))

    def _trash(self) -> Collected:
        expired, all = 0, {each.id: each for each in self._ctx.lineage.with_the_trash()}
        due = {
            id: each for id, each in all.items() if each.trashed is not None and each.trashed <= self._before
        }
        works = {id: unpublished(self._ctx, each) for id, each in due.items() if each.trashed}
        for id, work in works.items():
            if work.only_in_git and not self._now:
                self.spared.append(describe(self._ctx, due[id], work))
                self._spare(id, all)
        for each in all.values():
            if each.id in due and each.id not in self._spared_ids:
                if works.get(each.id):
                    self.removed.append(describe(self._ctx, each, works[each.id]))
                self.gone |= {(table, each.id.encode()) for table in (Table.WORKSPACES, Table.PLANS)}
                expired += 1
            else:
                self.workspaces.append(each)
                self._needed_roots.add(each.root)
        return Collected("trash", expired, 0)

    def _spare(self, id: str, all: dict[str, Workspace]) -> None:
        """With it stay its ancestors and what was discarded together with them, since `undo` needs those."""
        operations = [each for each in self._ctx.history.operations(all[id]) if each.kind == "discard"]
        while id in all:
            self._spared_ids.add(id)
            for operation in operations:
                if id in operation.workspaces and not operation.undone:
                    self._spared_ids.update([operation.id, *operation.workspaces])
            id = all[id].parent

    def _generations(self) -> Collected:
        store, before = self._ctx.store, len(self.gone)
        places: dict[str, Place] = {each.id: each for each in self._ctx.lineage.roots()}
        places |= {each.id: each for each in self.workspaces}
        under_way = {each.unresolved.operation for each in places.values() if each.unresolved}
        under_way |= self._spared_ids
        operations = {
            k: msgspec.msgpack.decode(data, type=Operation) for k, data in store.items(Table.OPERATIONS)
        }
        rebases, surplus = Counter[str](), set()
        for key, operation in sorted(operations.items(), key=lambda item: -item[1].started):
            is_a_followers = operation.automatic and operation.kind == "rebase"
            rebases[operation.target] += is_a_followers
            if is_a_followers and rebases[operation.target] > _MAX_REBASES:
                surplus.add(operation.id)
            is_recent = operation.started > self._before and operation.target in places
            if operation.id in under_way or (is_recent and operation.id not in surplus):
                self._needed_roots.add(key.decode().partition("/")[0])
            else:
                self.gone.add((Table.OPERATIONS, key))
        captures: Counter[str] = Counter()
        for key, data in reversed(list(store.items(Table.LOG))):
            event, (root, place, _) = msgspec.msgpack.decode(data, type=Event), key.decode().split("/")
            captures[place] += event.automatic
            is_lasting = event.kind == "fork" or (event.kind == "capture" and not event.automatic)
            is_lasting = is_lasting or event.operation in self._spared_ids
            is_recent = event.time > self._before and not (
                event.automatic and captures[place] > _MAX_CAPTURES
            )
            if place in places and (is_lasting or is_recent) and event.operation not in surplus:
                self._needed_roots.add(root)
            else:
                self.gone.add((Table.LOG, key))
        return Collected("generations", len(self.gone) - before, 0)

    def _runs(self) -> Collected:
        kept, expired, seen = {each.id for each in self.workspaces}, 0, Counter[str]()
        for each in sorted(Runs.stored(self._ctx.store), key=lambda each: -each.run.started):
            seen[each.workspace] += 1
            is_old = each.run.started <= self._before or seen[each.workspace] > _MAX_RUNS
            if each.workspace not in kept or (
                is_old and not (each.run.ended is None and each.owner.is_alive)
            ):
                self.gone.add((Table.RUNS, each.run.id.encode()))
                expired += 1
            else:
                self.runs.add(each.run.id)
        return Collected("runs", expired, 0)

    def _roots(self) -> Collected:
        ctx = self._ctx
        used = {each.agent.session for each in self.workspaces if each.agent}
        for session in ctx.sessions.all():
            if session.is_live:
                self._needed_roots.add(session.root)
            elif session.key not in used and session.started <= time.time() - _SESSION_SECONDS:
                self.gone.add((Table.SESSIONS, session.key.encode()))
        for root in ctx.lineage.roots():
            # `cowfs git` may have made commits there.
            has_history = os.path.exists(ctx.home.private_git(root.id))
            if has_history or root.unresolved or ctx.store.has(Table.PLANS, root.id.encode()):
                self._needed_roots.add(root.id)
        needed = self._needed_roots.union(*map(ctx.lineage.part_ids, self._needed_roots))
        self.roots = [root.id for root in ctx.lineage.roots() if root.id not in needed]
        self.gone |= {(table, id.encode()) for id in self.roots for table in (Table.ROOTS, Table.ROOT_PATHS)}
        return Collected("roots", len(self.roots), 0)
