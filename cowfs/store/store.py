"""The LMDB environment and the large blobs beside it. Only mountd writes; providers read."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain

import lmdb
from blake3 import blake3

from cowfs.errors import Fault, Refused
from cowfs.linux import make_durable, reflink, write_sparse
from cowfs.paths import show

FORMAT = 1
SMALL = 64 << 10
# Bounds the memory that objects take while they wait for a commit.
_PENDING_LIMIT = 32 << 20


class Table(Enum):
    OBJECTS = b"objects"
    KEPT = b"kept"
    ROOT_PATHS = b"root-paths"
    ROOTS = b"roots"
    WORKSPACES = b"workspaces"
    PLANS = b"plans"
    OPERATIONS = b"operations"
    LOG = b"log"


# A value of None deletes the key.
Write = tuple[Table, bytes, bytes | None]


class Store:
    """Objects that were put can be read at once, and are durable after the next commit."""

    def __init__(self, path: str, *, writable: bool = False) -> None:
        self._blobs = f"{path}/blobs"
        if writable:
            _create(path)
        _check_format(path)
        self._env = lmdb.open(
            path,
            map_size=1 << 40,
            max_dbs=32,
            max_readers=16384,
            readonly=not writable,
            mode=0o700,
            lib_version=0,
        )
        self._tables = {table: self._env.open_db(table.value, create=writable) for table in Table}
        self._lock = threading.RLock()
        self._pending: dict[bytes, bytes] = {}
        self._pending_bytes = 0
        self._pending_files: dict[bytes, str] = {}
        if writable:
            self._env.reader_check()
            for name in os.listdir(f"{self._blobs}/new"):
                os.unlink(f"{self._blobs}/new/{name}")

    def close(self) -> None:
        self._env.close()

    def record(self, table: Table, key: bytes) -> bytes | None:
        with self._env.begin(db=self._tables[table]) as txn:
            return txn.get(key)

    def records(self, table: Table, prefix: bytes = b"") -> list[bytes]:
        """The values whose keys start with `prefix`, in key order."""
        values = []
        with self._env.begin(db=self._tables[table]) as txn:
            cursor = txn.cursor()
            for key, value in cursor if cursor.set_range(prefix) else ():
                if not key.startswith(prefix):
                    break
                values.append(value)
        return values

    def get(self, digest: bytes) -> bytes:
        """An object that was stored with `put`."""
        data = self._get(digest)
        if data is None:
            raise _missing(digest)
        return data

    def read(self, digest: bytes, offset: int, size: int) -> bytes:
        """Part of any object."""
        data = self._get(digest)
        if data is not None:
            return data[offset : offset + size]
        # In this order, because a commit may move the file from the first name to the second.
        for path in filter(None, (self._pending_files.get(digest), self._blob(digest))):
            try:
                fd = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                return os.pread(fd, size, offset)
            finally:
                os.close(fd)
        raise _missing(digest)

    def put(self, data: bytes) -> bytes:
        digest = blake3(data).digest()
        with self._lock:
            if self._get(digest) is None:
                self._pending[digest] = data
                self._pending_bytes += len(data)
                if self._pending_bytes > _PENDING_LIMIT:
                    self.commit()
        return digest

    def put_chunks(self, chunks: Iterator[bytes], origin: int | None = None) -> bytes:
        """The blocks of the file `origin` are shared if they can be. `chunks` must fail if it changes."""
        first, second = next(chunks, b""), next(chunks, b"")
        if len(first) <= SMALL and not second and origin is None:
            return self.put(first)
        hasher = blake3()

        def hashed() -> Iterator[bytes]:
            for chunk in chain((first, second), chunks):
                hasher.update(chunk)
                yield chunk

        fd, path = tempfile.mkstemp(dir=f"{self._blobs}/new")
        wanted = False
        try:
            if origin is not None and reflink(origin, fd):
                deque(hashed(), maxlen=0)
            else:
                write_sparse(fd, hashed())
            digest = hasher.digest()
            with self._lock:
                wanted = digest not in self._pending_files and not os.path.exists(self._blob(digest))
                if wanted:
                    self._pending_files[digest] = path
            return digest
        finally:
            os.close(fd)
            if not wanted:
                os.unlink(path)

    def commit(self, writes: Iterable[Write] = ()) -> None:
        """Make every object put so far durable, together with `writes`."""
        with self._lock:
            self._commit_files()
            with self._env.begin(write=True) as txn:
                txn.cursor(self._tables[Table.OBJECTS]).putmulti(sorted(self._pending.items()))
                for table, key, value in writes:
                    if value is None:
                        txn.delete(key, db=self._tables[table])
                    else:
                        txn.put(key, value, db=self._tables[table])
            self._pending = {}
            self._pending_bytes = 0

    def _commit_files(self) -> None:
        if not self._pending_files:
            return
        # A blob gets its name only once it is on the disk, so a name always means whole content.
        make_durable(self._blobs, self._pending_files.values())
        directories = set()
        for digest, path in list(self._pending_files.items()):
            directory = os.path.dirname(self._blob(digest))
            os.makedirs(directory, exist_ok=True)
            os.rename(path, self._blob(digest))
            directories.add(directory)
            del self._pending_files[digest]
        make_durable(self._blobs, directories)

    def _get(self, digest: bytes) -> bytes | None:
        data = self._pending.get(digest)
        return self.record(Table.OBJECTS, digest) if data is None else data

    def _blob(self, digest: bytes) -> str:
        name = digest.hex()
        return f"{self._blobs}/{name[:2]}/{name[2:]}"


def _missing(digest: bytes) -> Fault:
    return Fault(f"object {digest.hex()} is missing from the store", "restore $COWFS_HOME from a backup")


def _create(path: str) -> None:
    if os.path.exists(f"{path}/format") or os.path.exists(f"{path}/data.mdb"):
        return
    os.makedirs(f"{path}/blobs/new", exist_ok=True)
    with open(f"{path}/format.new", "w") as file:
        file.write(f"{FORMAT}\n")
    make_durable(path, ["format.new"])
    os.rename(f"{path}/format.new", f"{path}/format")
    make_durable(path, [".."])


def _check_format(path: str) -> None:
    # A plain file, so that it can be read whatever a later format does to the database.
    try:
        with open(f"{path}/format", "rb") as file:
            found = int(file.read(32))
    except (OSError, ValueError) as error:
        raise Refused(
            f"cannot tell the format of the store in {show(path)}: {error}",
            "restore its `format` file from a backup, or set COWFS_HOME to another directory",
        ) from error
    if found != FORMAT:
        raise Refused(
            f"the store in {show(path)} has format {found}, and this cowfs reads format {FORMAT}",
            "upgrade to a newer cowfs, or set COWFS_HOME to another directory; the store was not touched",
        )
