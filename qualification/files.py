"""Cases about the bytes and metadata of files."""

import errno
import fcntl
import mmap as mmap_module
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from qualification.trial import LARGE, TEXT, Trial, fails, run, same


def create_read_write(trial: Trial) -> None:
    mount = trial.fork()
    same("an inherited file", (mount / "large").read_bytes(), LARGE)
    (mount / "small").write_bytes(b"small")
    (mount / "new").write_bytes(LARGE[::-1])
    with open(mount / "large", "r+b") as file:
        file.seek(70_000)
        file.write(b"changed")
    fails("an exclusive create", errno.EEXIST, lambda: (mount / "small").touch(exist_ok=False))
    trial.remount()
    same("a small new file", (mount / "small").read_bytes(), b"small")
    same("a large new file", (mount / "new").read_bytes(), LARGE[::-1])
    same("an edited file", (mount / "large").read_bytes(), LARGE[:70_000] + b"changed" + LARGE[70_007:])


def atomic_save(trial: Trial) -> None:
    mount = trial.fork()
    with open(mount / "text", "rb") as reader, open(mount / "text.tmp", "wb", buffering=0) as writer:
        writer.write(b"saved")
        os.fsync(writer.fileno())
        (mount / "text.tmp").replace(mount / "text")
        same("the replaced file, still open", reader.read(), TEXT)
    trial.remount()
    same("the saved file", (mount / "text").read_bytes(), b"saved")
    same("the temporary name", (mount / "text.tmp").exists(), False)


def concurrent_handles(trial: Trial) -> None:
    mount = trial.fork()

    def append(letter: int) -> None:
        with open(mount / "log", "ab", buffering=0) as file:
            for _ in range(200):
                file.write(bytes([letter]) * 99 + b"\n")

    with ThreadPoolExecutor() as threads:
        list(threads.map(append, b"abcd"))
    with open(mount / "text", "r+b", buffering=0) as one, open(mount / "text", "rb", buffering=0) as other:
        (mount / "text").unlink()
        one.write(b"LINE")
        os.posix_fadvise(other.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        same("an unlinked file through a second handle", other.read(), b"LINE" + TEXT[4:])
    trial.remount()
    same(
        "appended lines",
        sorted((mount / "log").read_bytes().split()),
        sorted([bytes([c]) * 99 for c in b"abcd"] * 200),
    )


def metadata(trial: Trial) -> None:
    mount = trial.fork()
    ours, theirs = (mount / "text").stat(), (trial.root / "text").stat()
    same("inherited metadata", (ours.st_mode, ours.st_mtime_ns), (theirs.st_mode, theirs.st_mtime_ns))
    os.setxattr(mount / "text", "user.note", b"value")
    (mount / "text").chmod(0o750)
    os.utime(mount / "text", ns=(1, 1_234_567_890_123_456_789))
    trial.remount()
    found = (mount / "text").stat()
    same(
        "mode and times",
        (found.st_mode, found.st_atime_ns, found.st_mtime_ns),
        (0o100750, 1, 1_234_567_890_123_456_789),
    )
    same("an extended attribute", os.getxattr(mount / "text", "user.note"), b"value")


def mmap(trial: Trial) -> None:
    mount = trial.fork()
    with open(mount / "large", "r+b") as file, mmap_module.mmap(file.fileno(), 0) as mapping:
        same("a mapped file", mapping[:], LARGE)
        mapping[5000:5006] = b"mapped"
        trial.cowfs("publish", "w")
        same("a page that was dirty at a publish", (trial.root / "large").read_bytes()[5000:5006], b"mapped")


def locks(trial: Trial) -> None:
    mount, sibling = trial.fork(), trial.fork("sibling")
    script = (
        "import fcntl\n"
        "for lock in fcntl.flock, fcntl.lockf:\n"
        "    try: lock(open('text', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB); print('free')\n"
        "    except OSError: print('held')\n"
    )
    probe = [sys.executable, "-I", "-c", script]
    with open(mount / "text", "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX)
        same("locks, seen by another process", run(probe, mount).split(), ["held"] * 2)
        same("locks, seen from another workspace", run(probe, sibling).split(), ["free"] * 2)
    same("locks after closing", run(probe, mount).split(), ["free"] * 2)


def truncation(trial: Trial) -> None:
    mount = trial.fork()
    (mount / "text").write_bytes(b"short")
    os.truncate(mount / "large", 100)
    os.truncate(mount / "large", 10_000)
    trial.remount()
    same("a file opened with O_TRUNC", (mount / "text").read_bytes(), b"short")
    same("a file shrunk and grown", (mount / "large").read_bytes(), LARGE[:100] + bytes(9900))


def relay(trial: Trial) -> None:
    mount = trial.fork()

    def read_often() -> int:
        for _ in range(200):
            same("a file", (mount / "text").read_bytes(), TEXT)
            same("a listing", os.listdir(mount / "src"), ["deep"])
        return int(trial.provider(mount)["requests"])

    before = read_often()
    # Python 3.11 sends one ioctl with each open.
    same("the kernel serves warm files by itself", read_often() - before < 300, True)
