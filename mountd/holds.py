"""Publishes that wait for a person, and that person's answer."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import msgspec
import trio
from blake3 import blake3

from cowfs.errors import Held
from cowfs.merge.plan import Plan
from cowfs.paths import show
from cowfs.protocol.results import HeldPlan
from cowfs.settings import load_settings
from cowfs.tree.entry import Entry
from mountd import reporting
from mountd.context import Context
from mountd.records import Workspace
from mountd.taking_back import taken_back

_NAMED = 3


async def check_holds(ctx: Context, child: Workspace, parent: Entry, plan: Plan) -> str | None:
    """Raises Held, unless this very plan was approved. Returns the approval that it needs."""
    reasons = await trio.to_thread.run_sync(
        lambda: [*_protected(child, plan), *taken_back(ctx, child, parent, plan)]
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
    more = f"; and {len(reasons) - _NAMED:,} more" if reasons[_NAMED:] else ""
    raise Held(
        f"the publish of {child.name} is held: it {'; '.join(reasons[:_NAMED])}{more}",
        f"a person can allow it with `cowfs approve {id}` at a terminal; then publish again",
        id,
        reasons,
    )


def _protected(child: Workspace, plan: Plan) -> Iterator[str]:
    """Only in a root: a parent workspace's own publish is held in its turn."""
    names = [
        name.strip("/").lower().encode() for name in load_settings().protected if child.parent == child.root
    ]
    patterns = [b"*/%s/*" % name.replace(b"[", b"[[]") for name in names]
    # A symlink in place of `.vscode` would bring any `.vscode/tasks.json` along.
    above = [b"*/%s/" % name.partition(b"/")[0] for name in names if b"/" in name]
    for path, entry in plan.files.items():
        candidates = patterns + above if entry and entry.is_symlink else patterns
        if any(fnmatchcase(b"/%s/" % path.lower(), pattern) for pattern in candidates):
            yield f"changes the protected path {show(path)}"
