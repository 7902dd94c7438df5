"""Hard links to a root's git objects, so that `git gc` in the root cannot take them."""

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from cowfs.errors import Fault
from cowfs.git import program
from cowfs.linux import FSYNC_LIMIT, make_durable


class Pool:
    def __init__(self, path: str) -> None:
        self.path = path
        self.objects = os.fsencode(path) + b"/objects"
        self._lock = threading.Lock()
        self._reader: subprocess.Popen[bytes] | None = None

    def fill(self, objects: bytes, algorithm: str) -> None:
        """Take in what a repository's object directory holds now, and what it borrows."""
        with self._lock:
            changed = []
            if not os.path.exists(f"{self.path}/HEAD"):
                program.create_bare(self.path, algorithm)
                changed += [b"../config", b"../HEAD", b".."]
            for directory in _with_alternates(objects, set()):
                # Loose objects first: a concurrent repack moves them into a pack, never out.
                for name in sorted(os.listdir(directory)):
                    if len(name) == 2 or name == b"pack":
                        changed += self._link(directory, name)
            # In small groups: flushing the whole filesystem would wait for other programs' data too.
            for start in range(0, len(changed), FSYNC_LIMIT):
                make_durable(self.objects, changed[start : start + FSYNC_LIMIT])

    def _link(self, objects: bytes, name: bytes) -> list[bytes]:
        source, target = objects + b"/" + name, self.objects + b"/" + name
        os.makedirs(target, exist_ok=True)
        try:
            missing = set(os.listdir(source)).difference(os.listdir(target))
        except FileNotFoundError:
            return []
        if name == b"pack":
            missing = {file for file in missing if file.endswith((b".pack", b".idx"))}
        changed = []
        # git finds a pack by its .idx, so that comes second.
        for file in sorted(missing, reverse=True):
            if file.startswith((b"tmp_", b".tmp")):
                continue
            with suppress(FileNotFoundError):
                try:
                    os.link(source + b"/" + file, target + b"/" + file)
                except OSError:
                    shutil.copyfile(source + b"/" + file, self.objects + b"/incoming")
                    os.rename(self.objects + b"/incoming", target + b"/" + file)
                    changed.append(name + b"/" + file)
        return [*changed, name] if missing else []

    def sizes(self, blobs: Iterable[bytes]) -> list[bytes]:
        """For each hexadecimal id its size in decimal, or some other text if it is not here."""
        command = ["--git-dir", self.path, "cat-file", "--buffer", "--batch-check=%(objectsize)"]
        return program.run(command, b"\n".join(blobs), env=program.NO_CONFIG).splitlines()

    def extract(self, blob: bytes, directory: str) -> IO[bytes]:
        """The blob's bytes, in a file without a name."""
        with self._lock:
            try:
                return self._extract(blob, directory)
            except BaseException:
                # Half an answer may be left in the pipe.
                self.close()
                raise

    def _extract(self, blob: bytes, directory: str) -> IO[bytes]:
        if self._reader is None:
            command = ["--git-dir", self.path, "cat-file", "--batch"]
            self._reader = program.start(command, env=program.NO_CONFIG, stderr=subprocess.DEVNULL)
        assert self._reader.stdin and self._reader.stdout
        os.write(self._reader.stdin.fileno(), blob.hex().encode() + b"\n")
        header = self._reader.stdout.readline().split()
        missing = Fault(f"git object {blob.hex()} is missing or damaged in {self.path}", "restore a backup")
        if len(header) != 3:
            raise missing
        left = int(header[2])
        file = program.memory_file() if left < 1 << 20 else tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        while left and (chunk := self._reader.stdout.read(min(left, 1 << 20))):
            left -= file.write(chunk)
        if self._reader.stdout.read(1) != b"\n":
            raise missing
        file.flush()
        return file

    def close(self) -> None:
        if self._reader:
            self._reader.kill()
            self._reader.communicate()
            self._reader = None


def _with_alternates(objects: bytes, seen: set[bytes]) -> Iterator[bytes]:
    objects = os.path.realpath(objects)
    if objects in seen or not os.path.isdir(objects):
        return
    seen.add(objects)
    yield objects
    with suppress(FileNotFoundError), open(objects + b"/info/alternates", "rb") as file:
        for line in file.read().splitlines():
            if line and not line.startswith(b"#"):
                yield from _with_alternates(os.path.join(objects, line), seen)
