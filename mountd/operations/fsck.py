import os
from contextlib import suppress

import trio
from blake3 import blake3

from cowfs.errors import Damaged, Fault
from cowfs.git.program import GitFailed
from cowfs.paths import show
from cowfs.protocol.requests import Fsck
from cowfs.protocol.results import Checked
from cowfs.store.store import Table
from cowfs.tree.contents import CHUNK, blob_id
from cowfs.tree.entry import Content, Entry, InRoot, Stored, Written
from mountd.context import Context
from mountd.housekeeping.references import References, replayed_references
from mountd.records import Workspace


async def fsck(ctx: Context, request: Fsck) -> Checked:
    checker = _Checker(ctx)
    await trio.to_thread.run_sync(checker.store)
    for each in await trio.to_thread.run_sync(checker.workspaces):
        # So that no capture takes its journal away meanwhile.
        async with ctx.locks.hold(each.id):
            await trio.to_thread.run_sync(checker.workspace, ctx.lineage.workspace_even_if_trashed(each.id))
    return Checked(not checker.problems, len(checker.verdicts), checker.problems)


class _Checker:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.problems: list[str] = []
        # By object or git blob: what is wrong with it.
        self.verdicts: dict[bytes, str | None] = {}
        self._reported: set[str] = set()

    def store(self) -> None:
        references = References(self._ctx, self._file)
        references.of_records()
        for owner, damage in references.damage:
            self._report(owner, damage.cause)
        for digest in self._ctx.store.sizes():
            self._report("nothing that can be read refers to it", self._object(digest))

    def workspaces(self) -> list[Workspace]:
        # A damaged record has been reported by now.
        with suppress(ValueError):
            return self._ctx.lineage.with_the_trash()
        return []

    def workspace(self, workspace: Workspace) -> None:
        def problems() -> set[str | None]:
            entries = replayed_references(self._ctx, workspace).entries
            return {self._content(each.content) for each in entries if isinstance(each.content, Written)} - {
                None
            }

        try:
            # Twice, since its provider may have deleted a file just after the journal was read.
            for problem in (found := problems()) and found & problems():
                self._report(workspace.name, problem)
        except Damaged as damage:
            self._report(workspace.name, damage.cause)
        for record in workspace.repositories:
            try:
                # Unlike a plain listing, this opens the object of each ref.
                self._ctx.git.repository(workspace, record).run("for-each-ref", "--format=%(objecttype)")
            except GitFailed as error:
                if os.path.exists(record.git_dir) or record.prefix in workspace.layout:
                    self._report(f"the repository of {workspace.name}", error.cause)

    def _report(self, owner: str, problem: str | None) -> None:
        if problem and problem not in self._reported:
            self._reported.add(problem)
            self.problems.append(f"{problem} ({owner})")

    def _file(self, owner: str, path: bytes, entry: Entry) -> None:
        if problem := self._content(entry.content):
            self._report(f"{show(path)} in {owner}", problem)

    def _content(self, content: Content) -> str | None:
        if isinstance(content, Written):
            ends = {file: at + stop - start for start, stop, file, at in sorted(content.extents, key=_end)}
            for file, end in ends.items():
                path = f"{self._ctx.home.workspaces}/{file}"
                if not os.path.exists(path) or os.path.getsize(path) < end:
                    return f"{path} is missing or cut short"
            return self._content(content.lower)
        if isinstance(content, Stored):
            return self._object(content.digest)
        if isinstance(content, InRoot):
            kept = None if content.blob else self._ctx.store.record(Table.KEPT, content.kept_key)
            return self._git_blob(content) if content.blob else self._object(kept) if kept else None
        return None

    def _object(self, digest: bytes) -> str | None:
        if digest not in self.verdicts:
            hasher, offset = blake3(), 0
            try:
                while chunk := self._ctx.store.read(digest, offset, 16 * CHUNK):
                    hasher.update(chunk)
                    offset += len(chunk)
                    if len(chunk) < 16 * CHUNK:
                        break
                is_whole = hasher.digest() == digest
                self.verdicts[digest] = (
                    None if is_whole else f"the object {digest.hex()} in the store is damaged"
                )
            except Damaged as damage:
                self.verdicts[digest] = damage.cause
        return self.verdicts[digest]

    def _git_blob(self, content: InRoot) -> str | None:
        if content.blob not in self.verdicts:
            algorithm = "sha1" if len(content.blob) == 20 else "sha256"
            pool = self._ctx.contents.pool(content.root, algorithm)
            try:
                with pool.extract(content.blob, self._ctx.home.temporary) as file:
                    file.seek(0)
                    found = blob_id(algorithm, content.size, iter(lambda: file.read(CHUNK), b""))
                damage = f"git object {content.blob.hex()} is damaged in {pool.path}"
                self.verdicts[content.blob] = None if found == content.blob else damage
            except Fault as error:
                self.verdicts[content.blob] = error.cause
        return self.verdicts[content.blob]


def _end(extent: tuple[int, int, str, int]) -> int:
    start, stop, _, at = extent
    return at + stop - start
