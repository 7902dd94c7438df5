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

Keys = set[tuple[Table, bytes]]
# For each place, of those that no command asked for and no operation needs.
_MAX_CAPTURES = 200
_ANSWER_SECONDS = 3600


class Expiry:
    """Blocks, and changes nothing. A workspace that is not in the trash is never taken."""

    def __init__(self, ctx: Context, *, now: bool) -> None:
        self._ctx = ctx
        self._before = time.time() - (0 if now else load_settings().trash_days * 86400)
        self.gone: Keys = set()
        self.workspaces: list[Workspace] = []
        self.roots: list[str] = []
        self._needed_roots: set[str] = set()
        self.collected = [self._trash(), self._generations(), self._roots()]
        for key, data in ctx.store.items(Table.ANSWERS):
            if now or msgspec.msgpack.decode(data, type=Answer).time < time.time() - _ANSWER_SECONDS:
                self.gone.add((Table.ANSWERS, key))

    def _trash(self) -> Collected:
        expired = 0
        for each in self._ctx.lineage.with_the_trash():
            if each.trashed is not None and each.trashed <= self._before:
                self.gone |= {(table, each.id.encode()) for table in (Table.WORKSPACES, Table.PLANS)}
                expired += 1
            else:
                self.workspaces.append(each)
                self._needed_roots.add(each.root)
        return Collected("trash", expired, 0)

    def _generations(self) -> Collected:
        store, before = self._ctx.store, len(self.gone)
        places: dict[str, Place] = {each.id: each for each in self._ctx.lineage.roots()}
        places |= {each.id: each for each in self.workspaces}
        under_way = {each.unresolved.operation for each in places.values() if each.unresolved}
        for key, data in store.items(Table.OPERATIONS):
            operation = msgspec.msgpack.decode(data, type=Operation)
            is_recent = operation.started > self._before and operation.target in places
            if operation.id in under_way or is_recent:
                self._needed_roots.add(key.decode().partition("/")[0])
            else:
                self.gone.add((Table.OPERATIONS, key))
        captures: Counter[str] = Counter()
        for key, data in reversed(list(store.items(Table.LOG))):
            event, (root, place, _) = msgspec.msgpack.decode(data, type=Event), key.decode().split("/")
            captures[place] += event.automatic
            is_lasting = event.kind == "fork" or (event.kind == "capture" and not event.automatic)
            is_recent = event.time > self._before and not (
                event.automatic and captures[place] > _MAX_CAPTURES
            )
            if place in places and (is_lasting or is_recent):
                self._needed_roots.add(root)
            else:
                self.gone.add((Table.LOG, key))
        return Collected("generations", len(self.gone) - before, 0)

    def _roots(self) -> Collected:
        ctx = self._ctx
        for root in ctx.lineage.roots():
            # `cowfs git` may have made commits there.
            has_history = os.path.exists(ctx.home.private_git(root.id))
            if has_history or root.unresolved or ctx.store.record(Table.PLANS, root.id.encode()):
                self._needed_roots.add(root.id)
        needed = self._needed_roots.union(*map(ctx.lineage.part_ids, self._needed_roots))
        self.roots = [root.id for root in ctx.lineage.roots() if root.id not in needed]
        self.gone |= {(table, id.encode()) for id in self.roots for table in (Table.ROOTS, Table.ROOT_PATHS)}
        return Collected("roots", len(self.roots), 0)
