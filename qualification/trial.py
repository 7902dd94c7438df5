"""What a case works with: a small checkout of its own, and the `cowfs` command."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from stat import S_ISLNK, S_ISREG
from typing import Any

TEXT = b"".join(b"line %d\n" % number for number in range(1, 11))
LARGE = bytes(range(251)) * 1200


class Failed(Exception):
    pass


def same(what: str, found: object, wanted: object) -> None:
    """Not `assert`, which `python -O` would turn into a pass."""
    if found != wanted:
        raise Failed(f"{what}: got {found!r:.120}, wanted {wanted!r:.120}")


def fails(what: str, code: int, call: Callable[[], object]) -> None:
    try:
        call()
    except OSError as error:
        same(f"the error of {what}", error.strerror, os.strerror(code))
    else:
        raise Failed(f"{what} succeeded")


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 5
    while not condition():
        if time.monotonic() > deadline:
            raise Failed(f"{what} did not happen within 5 seconds")
        time.sleep(0.02)


def contents(top: Path) -> dict[str, tuple[int, int, bytes]]:
    """The mode, mtime and bytes of every file below `top`."""
    found = {}
    for path in top.rglob("*"):
        info = path.lstat()
        if S_ISREG(info.st_mode) or S_ISLNK(info.st_mode):
            data = path.read_bytes() if S_ISREG(info.st_mode) else os.fsencode(path.readlink())
            found[str(path.relative_to(top))] = info.st_mode, info.st_mtime_ns, data
    return found


def shell(script: str, directory: Path) -> str:
    return run(["sh", "-ec", script], directory)


def run(command: list[str], directory: Path) -> str:
    done = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise Failed(f"{' '.join(done.stderr.split())[:300] or command[-1]} (exit code {done.returncode})")
    return done.stdout


def cowfs(directory: Path, *words: str) -> str:
    return run([sys.executable, "-P", "-m", "cowfs", *words], directory)


class Trial:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.root = directory / f"case{directory.name}"
        (self.root / "src/deep").mkdir(parents=True)
        for name, data in {
            "text": TEXT,
            "large": LARGE,
            "src/deep/inner": b"inner",
            ".gitignore": b"*.o\n",
        }.items():
            (self.root / name).write_bytes(data)
        # git's index vouches only for files that are older than it.
        time.sleep(0.02)
        shell(
            "git init -q; git add -A; git commit -qm start; echo new > untracked; echo built > out.o",
            self.root,
        )

    def cowfs(self, *words: str) -> str:
        return cowfs(self.root, *words)

    def fork(self, name: str = "w") -> Path:
        return Path(self.cowfs("fork", name).removesuffix("\n"))

    def remount(self) -> None:
        """What is read afterwards comes from the provider, not from the kernel's cache."""
        self.cowfs("unmount", "w")
        self.cowfs("mount", "w")

    def provider(self, mount: Path) -> Any:
        providers = json.loads(self.cowfs("daemon", "status", "--json"))["providers"]
        return next(each for each in providers if each["mount"] == str(mount))

    def kill_provider(self, mount: Path) -> None:
        os.kill(self.provider(mount)["pid"], signal.SIGKILL)
