"""The ways to give an agent its own copy, behind one interface."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from shlex import quote

from benchmarks.inputs import sh


class Peer(ABC):
    name: str

    def __init__(self, tree: Path, scratch: Path) -> None:
        self.tree = tree
        self.path = scratch / self.name.replace(" ", "-")
        self.at = quote(str(self.path))

    @abstractmethod
    def fork(self) -> str:
        """This and the next two are shell commands, run in the tree."""

    def publish(self) -> str | None:
        return None

    @abstractmethod
    def discard(self) -> str: ...

    def requests(self) -> int | None:
        return None


class Worktree(Peer):
    name = "git worktree"

    def fork(self) -> str:
        return f"git worktree add -q --detach {self.at}"

    def publish(self) -> str:
        return f"git -C {self.at} commit -qam work && git merge -q $(git -C {self.at} rev-parse HEAD)"

    def discard(self) -> str:
        return f"git worktree remove --force {self.at}"


class FuseOverlay(Peer):
    name = "fuse-overlayfs"

    def fork(self) -> str:
        layers = f"lowerdir=$PWD,upperdir={self.at}.upper,workdir={self.at}.work"
        return f"mkdir {self.at} {self.at}.upper {self.at}.work && fuse-overlayfs -o {layers} {self.at}"

    def discard(self) -> str:
        return f"fusermount3 -u {self.at} && rm -rf {self.at} {self.at}.upper {self.at}.work"


class Cowfs(Peer):
    name = "cowfs"

    def fork(self) -> str:
        return f"cowfs fork bench --at {self.at}"

    def publish(self) -> str:
        return "cowfs publish bench"

    def discard(self) -> str:
        return "cowfs discard bench"

    def requests(self) -> int | None:
        providers = json.loads(sh("cowfs daemon status --json", self.tree))["providers"]
        return sum(provider["requests"] for provider in providers)
