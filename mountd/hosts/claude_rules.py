"""The user's deny and ask rules that name the checkout's path, and so do not cover a copy by themselves."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from cowfs.paths import moved, relative, within
from cowfs.system.linux import stamp
from mountd.hosts.events import Event
from mountd.hosts.shell import commands

_MANAGED = "/etc/claude-code/managed-settings.json"
_RULE = re.compile(r"(Read|Edit|Write)\((~?/.*)\)")
# Commands whose words are files that they read.
_READERS = frozenset(
    re.findall(r"\S+", ". awk cat cp cut diff grep head less nl od rg sed sort source strings tail wc xxd")
)


class Objection(NamedTuple):
    decision: str | None
    reason: str = ""
    # With no decision: what to change in the call.
    changes: dict[str, str] = {}  # noqa: RUF012


class _Rule(NamedTuple):
    decision: str
    text: str
    on_reading: bool
    # The rule's pattern as an absolute path.
    pattern: str
    matches: Callable[[str], bool]


def check(event: Event, mount: str, root: str) -> Objection | None:
    user = event.env.get("HOME", "/")
    project = event.env.get("CLAUDE_PROJECT_DIR", root)
    project = project if within(project, root) else root
    own = event.env.get("CLAUDE_CONFIG_DIR") or f"{user}/.claude"
    files = {f"{project}/.claude/settings{kind}.json": project for kind in ("", ".local")}
    files |= {f"{own}/settings.json": own, _MANAGED: project}
    rules = [
        rule for file, top in files.items() for rule in _rules(file, stamp(os.fsencode(file)), top, user)
    ]
    rules.sort(key=lambda rule: rule.decision != "deny")
    if not rules:
        return None
    for path, writes in _files(event):
        for spelled in {os.path.normpath(path), os.path.realpath(path)}:
            original = moved(spelled, {mount: root})
            for rule in rules if original else ():
                applies = rule.on_reading if not writes else not rule.on_reading or rule.decision == "deny"
                if original and applies and rule.matches(original + "/" * os.path.isdir(spelled)):
                    return Objection(
                        rule.decision, f"cowfs: your rule {rule.text} covers this copy of the file too"
                    )
    hidden = [
        relative(r.pattern, root)
        for r in rules
        if r.on_reading and within(r.pattern, root) and r.pattern != root
    ]
    if event.payload.tool_name == "Grep" and hidden:
        globs = [
            str(event.input.get("glob") or ""),
            *("!**/" + re.sub(r"[\s,]", "?", each) for each in hidden),
        ]
        return Objection(None, changes={"glob": " ".join(filter(None, globs))})
    return None


@lru_cache(64)
def _rules(file: str, version: object, top: str, user: str) -> list[_Rule]:
    # Imported here, to spare mountd's start the time.
    from pathspec import GitIgnoreSpec

    found = []
    with suppress(OSError, ValueError, AttributeError, TypeError), open(file, "rb") as settings:
        permissions = json.load(settings).get("permissions", {})
        for decision in ("deny", "ask"):
            for match in filter(None, map(_RULE.fullmatch, permissions.get(decision, ()))):
                text = match[2]
                pattern = text[1:] if text[:2] == "//" else user + text[1:] if text[0] == "~" else top + text
                spec = GitIgnoreSpec.from_lines([pattern if text[:2] == "//" else _escaped(pattern, text)])
                found.append(_Rule(decision, match[0], match[1] == "Read", pattern, spec.match_file))
    return found


def _escaped(pattern: str, text: str) -> str:
    """Escape the directory at the start of a pattern, since only the user's `text` may have wildcards."""
    own = text.removeprefix("~")
    return re.sub(r"([*?\[\\])", r"\\\1", pattern.removesuffix(own)) + own


def _files(event: Event) -> Iterator[tuple[str, bool]]:
    """Each path that a tool call names, and whether it writes there."""
    tool, cwd = event.payload.tool_name, event.payload.cwd
    for key in ("file_path", "notebook_path", "path"):
        if isinstance(path := event.input.get(key), str):
            yield os.path.join(cwd, path), tool not in ("Read", "Grep", "Glob")
    for command in commands(str(event.input.get("command", "")), cwd, event.env):
        for directory, word in command.files:
            if word.is_written or word in command.redirections or command.program in _READERS:
                path = os.path.join(directory, word.text)
                yield from ((each, word.is_written) for each in glob.glob(path) or [path])
