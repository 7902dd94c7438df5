"""Large objects, each a file: its bytes, then a check for each block, so that any part can be verified."""

import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from blake3 import blake3

from cowfs.errors import Damaged
from cowfs.system.linux import make_durable, opened, reflink, write_all, write_sparse

_BLOCK = 64 << 10
_CHECK = 8


def _checks(data: bytes, first: int) -> bytes:
    blocks = (memoryview(data)[at : at + _BLOCK] for at in range(0, len(data), _BLOCK))
    return b"".join(blake3(block).update(b"%d" % n).digest(_CHECK) for n, block in enumerate(blocks, first))


class Blobs:
    """The store's large objects. The caller must have its lock for all but `read` and `write`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._pending: dict[bytes, str] = {}

    def tidy(self) -> None:
        for name in os.listdir(f"{self._path}/new"):
            os.unlink(f"{self._path}/new/{name}")

    def read(self, digest: bytes, offset: int, size: int) -> bytes | None:
        # In this order, because a commit may move the file from the first name to the second.
        for path in filter(None, (self._pending.get(digest), self._file(digest))):
            with suppress(FileNotFoundError), opened(path) as fd:
                total = os.fstat(fd).st_size
                length = total - -(-total // (_BLOCK + _CHECK)) * _CHECK
                first, end = offset // _BLOCK, min(-(-(offset + size) // _BLOCK) * _BLOCK, length)
                data = os.pread(fd, max(0, end - first * _BLOCK), first * _BLOCK)
                checks = _checks(data, first)
                if checks != os.pread(fd, len(checks), length + first * _CHECK):
                    raise Damaged(f"the object {digest.hex()} in the store is damaged")
                return data[offset % _BLOCK : offset % _BLOCK + size]
        return None

    def write(self, chunks: Iterator[bytes], origin: int | None) -> tuple[bytes, str]:
        """Write a temporary blob; returns digest and path for `add`. All chunks but the last fill blocks."""
        hasher, checks, size = blake3(), bytearray(), 0

        def hashed() -> Iterator[bytes]:
            nonlocal size
            for chunk in filter(None, chunks):
                assert size % _BLOCK == 0
                hasher.update(chunk)
                checks.extend(_checks(chunk, size // _BLOCK))
                size += len(chunk)
                yield chunk

        fd, path = tempfile.mkstemp(dir=f"{self._path}/new")
        try:
            if origin is not None and reflink(origin, fd):
                deque(hashed(), maxlen=0)
            else:
                write_sparse(fd, hashed())
            write_all(fd, bytes(checks), size)
        except BaseException:
            os.unlink(path)
            raise
        finally:
            os.close(fd)
        return hasher.digest(), path

    def add(self, digest: bytes, path: str) -> None:
        """Queue a written file for the next commit. It replaces a stored twin, which may be damaged."""
        if digest in self._pending:
            os.unlink(path)
        else:
            self._pending[digest] = path

    def commit(self) -> None:
        if not self._pending:
            return
        # A blob gets its name only once it is on the disk, so a name always means whole content.
        make_durable(self._path, self._pending.values())
        directories = set()
        for digest, path in list(self._pending.items()):
            directories.add(directory := os.path.dirname(self._file(digest)))
            os.makedirs(directory, exist_ok=True)
            os.rename(path, self._file(digest))
            del self._pending[digest]
        make_durable(self._path, directories)

    def size(self, digest: bytes) -> int:
        for path in filter(None, (self._pending.get(digest), self._file(digest))):
            with suppress(FileNotFoundError):
                return os.path.getsize(path)
        return 0

    def sizes(self) -> dict[bytes, int]:
        found = {digest: os.stat(path).st_blocks * 512 for digest, path in self._pending.items()}
        for directory in set(os.listdir(self._path)) - {"new"}:
            for file in os.scandir(f"{self._path}/{directory}"):
                with suppress(ValueError):
                    found[bytes.fromhex(directory + file.name)] = file.stat().st_blocks * 512
        return found

    def delete(self, digest: bytes) -> None:
        for path in filter(None, (self._pending.pop(digest, None), self._file(digest))):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _file(self, digest: bytes) -> str:
        name = digest.hex()
        return f"{self._path}/{name[:2]}/{name[2:]}"
