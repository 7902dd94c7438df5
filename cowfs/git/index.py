"""Which working files git's index vouches for, so that they need not be read."""

import os
import re
from concurrent.futures import Executor

from cowfs.git.pool import Pool
from cowfs.git.repository import Repository

# git does not promise this format. If it changes, nothing matches and files are hashed instead.
_ENTRY = re.compile(
    rb"100\d+ (\w+) 0\t([^\0]+)\0  ctime: (\S+\n  mtime: \S+)\n  dev: \d+\tino: (\d+)\n.*\n  size: (\d+)"
)
# Line-end conversion is absent because it always changes the size.
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_LOW = 0xFFFFFFFF


class Index:
    """Its answers are claims until `refuted` has been asked; the slow checks run meanwhile."""

    def __init__(self, repository: Repository, pool: Pool, executor: Executor) -> None:
        filled = executor.submit(pool.fill, repository)
        self._written = os.stat(repository.index).st_mtime_ns
        rows = _ENTRY.findall(repository.run("ls-files", "-z", "--stage", "--debug"))
        self._rows = {row[1]: row for row in rows}

        def unlike_their_blobs() -> list[bytes]:
            filled.result()
            sizes = pool.sizes([row[0] for row in rows])
            return [row[1] for row, size in zip(rows, sizes, strict=True) if row[4] != size]

        self._unlike = executor.submit(unlike_their_blobs)
        self._converted = executor.submit(repository.run, "ls-files", "-z", "--", _CONVERTED)

    def clean_blob(self, path: bytes, found: os.stat_result) -> bytes | None:
        """The file's blob id, if it has not been touched since git looked at it."""
        row = self._rows.get(path)
        ctime = found.st_ctime_ns
        # A file as new as the index may have changed again within the same clock tick.
        if row is None or ctime >= self._written:
            return None
        times = b"%d:%d\n  mtime: %d:%d" % (divmod(ctime, 10**9) + divmod(found.st_mtime_ns, 10**9))
        if row[2] == times and int(row[3]) == found.st_ino & _LOW and int(row[4]) == found.st_size:
            return bytes.fromhex(row[0].decode())
        return None

    def likely_blob(self, path: bytes, size: int) -> bytes | None:
        """The blob id that the file has if only its stat data changed."""
        row = self._rows.get(path)
        return bytes.fromhex(row[0].decode()) if row and int(row[4]) == size else None

    def refuted(self) -> set[bytes]:
        """Paths whose blob is not in the pool, or may differ from the working bytes."""
        return {*self._unlike.result(), *self._converted.result().split(b"\0")[:-1]}
