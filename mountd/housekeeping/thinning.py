"""Taking out of a workspace's history the ignored files that it has since replaced.

Otherwise each `status` or run between two builds would keep one more build on the disk. Source files
stay, as do the generations that someone asked for, and all that an undo needs. It blocks.
"""

from collections.abc import Container, Iterator

import msgspec
from msgspec.structs import replace

from cowfs.overlay.needs import Needs, need
from cowfs.paths import is_reserved, join
from cowfs.store.store import Table, Write
from cowfs.tree.entry import Entry
from mountd.context import Context
from mountd.records import Workspace

# The latest generations stay whole, and so do those with little to gain.
_LATEST = 2
_WORTH_IT = 1 << 20


def thin(ctx: Context, workspace: Workspace) -> list[Write]:
    """The records to rewrite. The caller holds the workspace's lock."""
    events, writes = ctx.history.events(workspace), list[Write]()
    asked_for = {
        e.generation for e in events if e.kind == "fork" or (e.kind == "capture" and not e.automatic)
    }
    moments = [(event.time, event.generation) for event in events]
    for run in (each.run for each in ctx.runs.of({workspace.id})):
        moments += [(run.started, run.before), (run.ended or run.started, run.after or run.before)]
    newest_first = dict.fromkeys(id for _, id in sorted(moments, reverse=True))
    for id in set(list(newest_first)[_LATEST:]) - asked_for:
        generation = ctx.history.find(workspace, id)
        if (
            generation
            and generation.place == workspace.id
            and (gone := _replaced(ctx, generation.tree, workspace, ()))
        ):
            thinned = replace(generation, tree=ctx.trees.edit(generation.tree, gone), thinned=True)
            writes.append((Table.GENERATIONS, id.encode(), msgspec.msgpack.encode(thinned)))
    for operation in ctx.history.operations(workspace):
        if (done := operation.merged) and operation.target == workspace.id:
            differ = ctx.differ(workspace)
            changes = (
                *differ.source_paths(done.before, done.after),
                *differ.ignored_changes(done.before, done.after),
            )
            if gone := _replaced(ctx, done.before, workspace, {change.path for change in changes}):
                before, after = (ctx.trees.edit(tree, gone) for tree in (done.before, done.after))
                writes.append(
                    ctx.history.operation(
                        workspace, replace(operation, merged=replace(done, before=before, after=after))
                    )
                )
    return writes


def _replaced(ctx: Context, old: Entry, workspace: Workspace, besides: Container[bytes]) -> dict[bytes, None]:
    found = {path: entry for path, entry in _differing(ctx, b"", old, workspace.tree) if path not in besides}
    return dict.fromkeys(found) if sum(entry.size for entry in found.values()) >= _WORTH_IT else {}


def _differing(ctx: Context, path: bytes, old: Entry, now: Entry | None) -> Iterator[tuple[bytes, Entry]]:
    """The ignored files of `old` that lie in scratch files and are no longer as they were."""
    if now and now.content == old.content:
        return
    if old.is_dir:
        for name, entry in ctx.trees.children(old).items() if old.has_ignored else ():
            yield from _differing(ctx, join(path, name), entry, ctx.trees.children(now).get(name))
    elif not old.source_id and not is_reserved(path):
        needs: Needs = {}
        need(needs, old.content)
        if needs:
            yield path, old
