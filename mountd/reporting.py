"""Turning changes and conflicts into what clients are told."""

from collections.abc import Iterable

from cowfs.git.objects import Commit
from cowfs.merge.plan import Clash, Step
from cowfs.paths import is_git, show, split
from cowfs.protocol import results
from cowfs.tree.diff import Change
from mountd.records import as_path

_REASONS = {
    "text": "changed on both sides",
    "binary": "changed on both sides, and is binary or too large to merge",
    "add/add": "was added on both sides",
    "modify/delete": "was changed on one side and deleted on the other",
    "file/directory": "is a file on one side and a directory on the other",
    "symlink": "changed on both sides, and is a symlink on at least one",
    "obstacle": "is in the way: it is, or holds, an ignored file, a socket or a FIFO",
}


def changes(items: Iterable[Change | Step]) -> list[results.Change]:
    files = [item for item in items if not (isinstance(item, Step) and item.is_about_a_directory)]
    files = [item for item in files if not is_git(split(item.path)[1])]
    return [
        results.Change(as_path(item.path), "deleted" if not item.new else "modified" if item.old else "added")
        for item in sorted(files, key=lambda item: item.path)
    ]


def conflicts(clashes: Iterable[Clash]) -> list[results.Conflict]:
    return [results.Conflict(as_path(clash.path), clash.kind, clash.lines) for clash in clashes]


def commits(found: Iterable[Commit]) -> list[results.Commit]:
    return [results.Commit(each.id.decode(), each.subject.decode(errors="replace")) for each in found]


def describe(clashes: list[Clash]) -> str:
    first = clashes[0]
    text = f"{show(first.path)} {_REASONS[first.kind]}"
    if first.lines:
        start, end = first.lines
        text += f" (line {start})" if start == end else f" (lines {start}-{end})"
    return text + (f", and {len(clashes) - 1} more" if len(clashes) > 1 else "")
