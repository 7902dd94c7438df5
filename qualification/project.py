"""The harness of `cowfs qualify`, on which cowfs's own tests build too."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, TypeVar

import psutil

from cowfs.protocol.results import Provider

T = TypeVar("T")
Words = Sequence[str]
Result = subprocess.CompletedProcess[str]
# A file's mode, its mtime, and its bytes or a symlink's target.
File = tuple[int, int, bytes | str | None]

TEXT = b"".join(b"line %d\n" % number for number in range(1, 11))
LARGE = bytes(range(251)) * 1200


class Failed(Exception):
    pass


def same(what: str, found: object, wanted: object) -> None:
    """Fail unless two values are equal. `assert` would pass under `python -O`."""
    if found != wanted:
        raise Failed(f"{what}: got {found!r:.120}, wanted {wanted!r:.120}")


def fails(what: str, code: int, call: Callable[[], object]) -> None:
    try:
        call()
    except OSError as error:
        same(f"the error of {what}", error.strerror, os.strerror(code))
    else:
        raise Failed(f"{what} succeeded")


def wait_for(condition: Callable[[], T], seconds: int = 20, what: str = "the awaited change") -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Failed(f"{what} did not happen within {seconds} seconds")
        time.sleep(0.01)
    return result


def kill(pid: int) -> None:
    """Send SIGKILL to a process, and wait until all of its threads have ended."""
    (process := psutil.Process(pid)).kill()
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)


def walk(top: Path, skip: str = "", prefix: str = "") -> Iterator[tuple[str, File]]:
    """Yield each file and directory below `top` with its relative path, except those named `skip`."""
    for path in (path for path in top.iterdir() if path.name != skip):
        mode = (info := path.lstat()).st_mode
        data = path.read_bytes() if S_ISREG(mode) else os.readlink(path) if S_ISLNK(mode) else None
        yield prefix + path.name, (mode, info.st_mtime_ns, data)
        if S_ISDIR(mode):
            yield from walk(path, skip, f"{prefix}{path.name}/")


def contents(top: Path) -> set[tuple[str, File]]:
    return {(name, file) for name, file in walk(top) if not S_ISDIR(file[0])}


def unchanged(before: set[tuple[str, T]], after: set[tuple[str, T]]) -> None:
    same("changed files", {name for name, _ in before ^ after}, set())


class Project:
    """A root inside the scratch directory `path`. Commands run in the root unless given a `cwd`."""

    shell: Words = ("sh", "-ec")
    program: Words = (sys.executable, "-P", "-m", "cowfs")

    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.root = path, root

    def spawn(self, command: Words, cwd: Path, **options: Any) -> Result:
        return subprocess.run(command, cwd=cwd, capture_output=True, errors="surrogateescape", **options)

    def run(self, command: Words, cwd: Path | None = None, code: int | None = 0, **options: Any) -> Result:
        """Run a command, and fail unless it exits with `code`. None accepts any exit code."""
        stdin = None if "input" in options else subprocess.DEVNULL
        done = self.spawn(command, cwd or self.root, stdin=stdin, **options)
        if code not in (None, done.returncode):
            reason = " ".join(done.stderr.split())[:300] or command[-1]
            error = Failed(f"{reason} (exit code {done.returncode})")
            error.add_note(f"{command}\n{done.stdout}\n{done.stderr}")
            raise error
        return done

    def sh(self, script: str, cwd: Path | None = None, **options: Any) -> str:
        return self.run([*self.shell, script], cwd, **options).stdout

    def cowfs(self, *words: str, **options: Any) -> Result:
        return self.run([*self.program, *words], **options)

    def json(self, *words: str, **options: Any) -> Any:
        return json.loads(self.cowfs("--json", *words, **options).stdout)

    def write(self, files: Mapping[str, bytes | str], top: Path | None = None) -> None:
        for name, data in files.items():
            (path := (top or self.root) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())

    def commit(self, files: Mapping[str, bytes | str]) -> None:
        self.write(files)
        # git's index vouches only for files that are older than it.
        time.sleep(0.02)
        self.sh("git init -q && git add -A && git commit -q --allow-empty -m change")

    def fork(self, name: str = "w", *words: str, **options: Any) -> Path:
        return Path(self.cowfs("fork", name, *words, **options).stdout.removesuffix("\n"))

    def remount(self) -> None:
        """Mount the workspace `w` anew, so that reads reach its provider and not the kernel's cache."""
        self.cowfs("unmount", "w")
        self.cowfs("mount", "w")

    def providers(self) -> list[Provider]:
        found = self.json("daemon", "status", cwd=self.path)["providers"]
        return [Provider(**each | {"mount": Path(each["mount"])}) for each in found]

    def provider(self, name_or_mount: str | Path = "w") -> Provider:
        return next(each for each in self.providers() if name_or_mount in (each.name, each.mount))
