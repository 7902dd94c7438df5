"""Confining the text of a shell or patch call to a mount. It guards against mistakes, and is no sandbox."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping

from cowfs.paths import mentions, moved, quote, within
from mountd.hosts.shell import Word, commands

_HEADER = re.compile(
    r"^([ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): )(.*?)([ \t\r]*)$", re.MULTILINE
)
# Where a virtualenv's links lead.
_SYSTEM = ("/usr", "/bin", "/lib", "/opt", "/nix", "/dev")


class Escapes(Exception):
    pass


def _inside(path: str, directories: Iterable[str]) -> str | None:
    return next((each for each in directories if within(path, each)), None)


class Fence:
    def __init__(self, mount: str, covers: dict[str, str], others: list[str], env: Mapping[str, str]) -> None:
        self.mount = mount
        self._covers = covers
        self._forbidden = [*covers, *others]
        self._env = env

    def directory(self, cwd: str) -> str:
        """Where a call that the host would run in `cwd` starts."""
        start = self._moved(os.path.realpath(cwd))
        self._check(start, "/", is_a_destination=True)
        return start

    def patch(self, text: str, start: str) -> str:
        def rewrite(match: re.Match[str]) -> str:
            path = self._moved(match[2])
            self._check(path, start, is_a_destination=True)
            return match[1] + os.path.join(start, path) + match[3]

        return _HEADER.sub(rewrite, text)

    def script(self, text: str, start: str) -> str:
        named = re.compile(os.fsdecode(mentions(*map(os.fsencode, self._covers)).pattern))
        if match := named.search(text):
            # As text it may end up in a file, and a mount's path may need quoting.
            texts = (word.text for command in commands(text, start, {}) for word in command.texts)
            if "<<" in text or any(map(named.search, texts)) or shlex.quote(self.mount) != self.mount:
                raise Escapes(f"the command names {match[0]}, which is not yours")
            text = named.sub(lambda found: self._covers[found[0]], text)
        for command in commands(text, start, self._env):
            for directory, word in command.files:
                self._check_word(word, directory, word.is_written or command.program in ("cd", "pushd"))
            if command.program in ("apply_patch", "applypatch"):
                self.patch(text, command.directory)
        return text

    def _check_word(self, word: Word, directory: str, is_a_destination: bool) -> None:
        value = word.text.partition("=")[2] if re.match(r"[\w-]+=", word.text) else word.text
        if value and len(value) < 4096 and "\n" not in value:
            self._check(
                value,
                directory,
                is_a_destination=is_a_destination,
                may_be_text=word.is_quoted or value != word.text,
            )

    def _moved(self, path: str) -> str:
        return moved(path, self._covers) or path

    def _check(self, path: str, directory: str, *, is_a_destination: bool, may_be_text: bool = False) -> None:
        absolute = os.path.join(directory, path)
        resolved = os.path.realpath(absolute)
        if _inside(resolved, [self.mount]):
            return
        # Such as a pattern for grep.
        if may_be_text and not is_a_destination and not os.path.lexists(resolved):
            return
        if top := _inside(resolved, self._forbidden):
            raise Escapes(f"{quote(path)} leads into {top}, which is not yours")
        is_a_program = os.path.isfile(resolved) and os.access(resolved, os.X_OK) and not is_a_destination
        is_by_a_link = _inside(os.path.normpath(absolute), [self.mount])
        if _inside(absolute, [self.mount]) and not (
            is_by_a_link and (is_a_program or _inside(resolved, _SYSTEM))
        ):
            raise Escapes(f"{quote(path)} leads out of your workspace, to {resolved}")
