"""fsck: reading everything that the state directory holds, and naming what is damaged."""

import os

import trio

from cowfs.errors import Damaged
from cowfs.git.program import GitFailed
from cowfs.paths import show
from cowfs.store.store import Table, damaged_record
from cowfs.tree.entry import Entry, Written
from mountd.context import Context
from mountd.housekeeping.references import References, replayed_references
from mountd.housekeeping.verdicts import Verdicts
from mountd.records import Workspace


async def verify(ctx: Context) -> "Findings":
    findings = Findings(ctx)
    async with ctx.locks.hold():
        await trio.to_thread.run_sync(findings.look_at_the_store)
        for each in ctx.lineage.with_the_trash():
            # So that no capture takes its journal away meanwhile.
            async with ctx.locks.hold(each.id):
                await trio.to_thread.run_sync(
                    findings.look_at, ctx.lineage.workspace_even_if_trashed(each.id)
                )
    return findings


class Findings:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.verdicts = Verdicts(ctx)
        self.problems: list[str] = []
        self._reported: set[str] = set()

    def look_at_the_store(self) -> None:
        store, lineage = self._ctx.store, self._ctx.lineage
        for table in Table:
            for key, _ in store.damaged(table):
                self._report(lineage.damaged.get(show(key), "no workspace"), damaged_record(table, key))
        for id, name in lineage.damaged.items():
            if damaged_record(Table.WORKSPACES, id.encode()) not in self._reported:
                self._report(name, f"the record {id}, or that of its root, is missing from the database")
        references = References(self._ctx, self._look_at_a_file)
        references.of_records()
        for owner, damage in references.damage:
            self._report(owner, damage.cause)
        for digest in store.sizes():
            self._report("nothing that can be read refers to it", self.verdicts.on_object(digest))

    def look_at(self, workspace: Workspace) -> None:
        def problems() -> set[str | None]:
            entries = replayed_references(self._ctx, workspace).entries
            return {
                self.verdicts.on_content(e.content) for e in entries if isinstance(e.content, Written)
            } - {None}

        try:
            # Twice, since its provider may have deleted a file just after the journal was read.
            for problem in (found := problems()) and found & problems():
                self._report(workspace.name, problem)
        except Damaged as damage:
            self._report(workspace.name, damage.cause)
        for record in workspace.repositories:
            try:
                # Unlike a plain listing, this opens the object of each ref.
                repository = self._ctx.git.repository(workspace, record)
                repository.run("for-each-ref", "--format=%(objecttype)")
                repository.run("ls-files", "--unmerged")
            except GitFailed as error:
                if os.path.exists(record.git_dir) or record.prefix in workspace.layout:
                    self._report(f"the repository of {workspace.name}", error.cause)

    def _report(self, owner: str, problem: str | None) -> None:
        if problem and problem not in self._reported:
            self._reported.add(problem)
            self.problems.append(f"{problem} ({owner})")

    def _look_at_a_file(self, owner: str, path: bytes, entry: Entry) -> None:
        if problem := self.verdicts.on_content(entry.content):
            self._report(f"{show(path)} in {owner}", problem)
