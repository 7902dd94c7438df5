"""A workspace's own files on the native disk: journal segments and the data of large writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cowfs.home import Home
from cowfs.system.linux import make_durable, write_all, write_sparse


class Scratch:
    """A workspace's scratch files. Their names start with its id, since children refer to them too."""

    def __init__(self, home: Home, workspace: str) -> None:
        self.directory = home.workspace(workspace)
        self._workspaces = home.workspaces
        self._workspace = workspace
        self.unsynced: set[str] = set()
        # Made since the last freeze, so no generation refers to them.
        self.fresh: set[str] = set()
        # Files that are being filled, and belong to no node yet.
        self.making: set[str] = set()
        # Files to delete once the record that made them needless is on the disk.
        self.retired: list[str] = []
        # The descriptor of the file that was written last, by its name.
        self._open: dict[str, int] = {}

    def name(self, file: str) -> str:
        return f"{self._workspace}/{file}"

    def path(self, name: str) -> str:
        return f"{self._workspaces}/{name}"

    def claim(self, name: str) -> None:
        self.fresh.add(name)
        self.making.discard(name)
        self.unsynced.add(name)

    def new_file(self, chunks: Iterator[bytes] | None = None) -> str:
        name = self.name(f"data-{os.urandom(6).hex()}")
        self.making.add(name)
        fd = os.open(self.path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if chunks:
                write_sparse(fd, chunks)
        except BaseException:
            self.delete([name])
            raise
        finally:
            os.close(fd)
        return name

    def write(self, name: str, data: bytes | memoryview, offset: int) -> None:
        if name not in self._open:
            self.close()
            self._open[name] = os.open(self.path(name), os.O_WRONLY)
        write_all(self._open[name], data, offset)
        self.unsynced.add(name)

    def close(self) -> None:
        """Close the file that was written last. Deleting it would otherwise not free its space."""
        while self._open:
            os.close(self._open.popitem()[1])

    def size(self, name: str) -> int:
        try:
            return os.path.getsize(self.path(name))
        except FileNotFoundError:
            return -1

    def flush(self, skip: Iterable[str]) -> bool:
        """Sync the files written since the last flush, except `skip`. False if there were none."""
        names = self.unsynced.copy()
        self.unsynced.difference_update(names)
        try:
            if needed := names.difference(skip):
                make_durable(self.directory, [self.path(name) for name in needed])
        except OSError:
            self.unsynced.update(names)
            raise
        return bool(names)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.fresh.discard(name)
            self.making.discard(name)
            with suppress(FileNotFoundError):
                os.unlink(self.path(name))
