"""Turning changes and conflicts into what clients are told."""

from collections.abc import Iterable
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IMODE

from cowfs.git.objects import Commit
from cowfs.merge.plan import Clash, Plan, Step, Version
from cowfs.paths import is_git, show, split
from cowfs.protocol import results
from cowfs.tree.diff import Change
from mountd.state.records import as_path

_REASONS = {
    "text": "changed on both sides",
    "binary": "changed on both sides, and is binary or too large to merge",
    "driver": "changed on both sides, and has a merge driver, which only git runs",
    "add/add": "was added on both sides",
    "modify/delete": "was changed on one side and deleted on the other",
    "rename": "was renamed on one side, in a way that the other side's change rules out",
    "file/directory": "is a file on one side and a directory on the other",
    "symlink": "changed on both sides, and is a symlink on at least one",
    "mode": "got different permissions on the two sides",
    "hard link": "is a hard link to another file on one side, and would no longer be like it",
    "special file": "is in the way: it is a socket, FIFO or device on one side",
    "obstacle": "is in the way: it is, or holds, a file that no merge carries",
}
_TYPES = {S_IFREG: "file", S_IFLNK: "symlink", S_IFDIR: "directory"}


def changes(items: Iterable[Change | Step]) -> list[results.Change]:
    files = [item for item in items if not (isinstance(item, Step) and item.is_about_a_directory)]
    files = [item for item in files if not is_git(split(item.path)[1])]
    return [
        results.Change(as_path(item.path), "deleted" if not item.new else "modified" if item.old else "added")
        for item in sorted(files, key=lambda item: item.path)
    ]


def conflicts(clashes: Iterable[Clash]) -> list[results.Conflict]:
    return [
        results.Conflict(as_path(c.path), c.kind, c.lines, _side(c.base), _side(c.ours), _side(c.theirs))
        for c in clashes
    ]


def _side(version: Version | None) -> results.Side | None:
    if version is None:
        return None
    kind, mode = _TYPES.get(S_IFMT(version.mode), "special"), f"{S_IMODE(version.mode):03o}"
    return results.Side(as_path(version.path), kind, mode, version.size, version.source_id.hex() or None)


def carried(plan: Plan) -> list[str]:
    return [f"{show(old)} is now {show(new)}: its directory was renamed" for old, new in plan.carried.items()]


def commits(found: Iterable[Commit]) -> list[results.Commit]:
    return [results.Commit(each.id.decode(), each.subject.decode(errors="replace")) for each in found]


def describe(clashes: list[Clash]) -> str:
    first = clashes[0]
    text = f"{show(first.path)} {_REASONS[first.kind]}"
    if first.lines:
        start, end = first.lines
        text += f" (line {start})" if start == end else f" (lines {start}-{end})"
    if first.kind == "rename" and first.base:
        ours, theirs = (show(side.path) if side else "deleted" for side in (first.ours, first.theirs))
        text += f" ({show(first.base.path)}: ours {ours}, theirs {theirs})"
    return text + (f", and {len(clashes) - 1} more" if len(clashes) > 1 else "")
