"""Publishes that wait for a person, and that person's answer."""

import os
from collections import Counter
from collections.abc import Iterator

import msgspec
import trio
from blake3 import blake3

from cowfs.errors import Fault, Held
from cowfs.git.private import BASE_INDEX
from cowfs.git.repository import Repository
from cowfs.merge.plan import Plan
from cowfs.merge.renames import Side
from cowfs.merge.text import MAX_TEXT, is_binary, merge_text
from cowfs.paths import show, within
from cowfs.protocol.results import HeldPlan
from cowfs.settings import load_settings
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.context import Context
from mountd.records import Workspace


async def check_holds(ctx: Context, child: Workspace, parent: Entry, plan: Plan) -> str | None:
    """Raises Held, unless this very plan was approved. Returns the approval that it needs."""
    reasons = await trio.to_thread.run_sync(
        lambda: [*_protected(ctx, child, plan), *_taken_back(ctx, child, parent, plan)]
    )
    if not reasons:
        return None
    sides = [
        (step.path, [e and (e.merged_mode, e.source_id or e.content) for e in (step.old, step.new)])
        for step in plan.steps
    ]
    id = blake3(msgspec.msgpack.encode((child.id, sides))).hexdigest(8)
    if ctx.approvals.allows(id):
        return id
    ctx.approvals.ask(child.id, HeldPlan(id, child.name, reasons, reporting.changes(plan.steps)))
    more = f", and {len(reasons) - 1} more" if reasons[1:] else ""
    raise Held(
        f"the publish of {child.name} is held: it {reasons[0]}{more}",
        f"a person can allow it with `cowfs approve {id}` at a terminal; then publish again",
        id,
    )


def _protected(ctx: Context, child: Workspace, plan: Plan) -> Iterator[str]:
    """Only in a root: a parent workspace's own publish is held in its turn."""
    names = load_settings().protected if child.parent == child.root else ()
    patterns = [b"/%s/" % name.strip("/").lower().encode() for name in names]
    for path in plan.files:
        if any(pattern in b"/%s/" % path.lower() for pattern in patterns):
            yield f"changes the protected path {show(path)}"


def _taken_back(ctx: Context, child: Workspace, parent: Entry, plan: Plan) -> Iterator[str]:
    """As after `git stash` or `git reset --hard` in the workspace."""
    # In the workspace's own names, which a rename in the parent may have changed in the plan.
    differ = ctx.differ(child)
    sent = list(differ.source_paths(child.base, plan.base)) if plan.steps else []
    side = Side(differ, child.tree, sent)
    written = plan.files
    paths = {path for path, _, new in sent if path in written or (new and not ctx.trees.find(parent, path))}
    for record in sorted(child.repositories, key=lambda each: each.prefix, reverse=True):
        inside = {
            path[len(record.prefix) :].lstrip(b"/"): path for path in paths if within(path, record.prefix)
        }
        paths.difference_update(inside.values())
        private = ctx.git.repository(child, record)
        committed = private.blobs(record.base.commit, inside) if record.base.commit else {}
        gone = []
        for local, path in sorted(inside.items()):
            inherited, own = (
                _file(ctx.trees.find(tree, path)) for tree in (child.inherited or child.base, child.tree)
            )
            if inherited and not own and committed.get(local, inherited.source_id) != inherited.source_id:
                renamed = side.renames(side.deleted.keys() & {path}).get(path)
                own = side.added[renamed] if renamed else None
            if local not in committed:
                gone += [local] if inherited and not own else []
            elif own and _lacks_the_edits(ctx, child.root, private, committed[local], inherited, own):
                yield f"takes back the parent's uncommitted edits to {show(path)}"
        # Deleting a new file is ordinary work, unless git did it.
        by_git = private.blobs(b"refs/stash^3", gone) | private.blobs(b"", gone, index=BASE_INDEX)
        yield from (
            f"deletes the parent's uncommitted file {show(inside[local])}" for local in sorted(by_git)
        )


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.source_id and not entry.is_dir else None


def _lacks_the_edits(
    ctx: Context, root: str, private: Repository, committed: bytes, inherited: Entry | None, own: Entry
) -> bool:
    if inherited and inherited.source_id == committed:
        return False
    if own.source_id == committed or inherited is None:
        return own.source_id == committed
    if max(inherited.size, own.size) > MAX_TEXT or inherited.source_id == own.source_id:
        return False
    try:
        with ctx.contents.pool(root, private.algorithm).extract(committed, ctx.home.temporary) as file:
            old = os.pread(file.fileno(), MAX_TEXT, 0)
    except Fault:
        return False
    edited, now = ctx.contents.whole(inherited), ctx.contents.whole(own)
    if any(map(is_binary, (old, edited, now))):
        return False
    before, inherited_lines, lines = (
        Counter(filter(bytes.strip, t.splitlines())) for t in (old, edited, now)
    )
    added, removed = inherited_lines - before, before - inherited_lines
    are_back = [lines[line] > inherited_lines[line] for line in removed]
    # The usual case, which needs no git process.
    if (
        (added or removed)
        and not any(are_back)
        and all(lines[each] >= inherited_lines[each] for each in added)
    ):
        return False
    # Taking the inherited edits out changes nothing if they are gone already.
    if merge_text(edited, old, now, ("", "")) == (now, True):
        return True
    # The workspace has written next to them, so that only the lines themselves can tell.
    if any(lines[line] > before[line] for line in added):
        return False
    return (bool(removed) and all(are_back)) or (bool(added) and _was_reset(private))


def _was_reset(private: Repository) -> bool:
    """`git stash` resets too."""
    return b"\nreset: " in b"\n" + private.run("reflog", "--format=%gs", ok=(0, 128))
