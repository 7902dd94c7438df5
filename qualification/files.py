"""Cases about the bytes and metadata of files."""

import errno
import fcntl
import mmap as mmap_module
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from qualification.project import LARGE, TEXT, Failed, Project, fails, same


def create_read_write(project: Project) -> None:
    mount = project.fork()
    same("an inherited file", (mount / "large").read_bytes(), LARGE)
    project.write({"small": b"small", "new": LARGE[::-1]}, mount)
    with open(mount / "large", "r+b") as file:
        file.seek(70_000)
        file.write(b"changed")
    fails("an exclusive create", errno.EEXIST, lambda: (mount / "small").touch(exist_ok=False))
    project.remount()
    same("a small new file", (mount / "small").read_bytes(), b"small")
    same("a large new file", (mount / "new").read_bytes(), LARGE[::-1])
    same("an edited file", (mount / "large").read_bytes(), LARGE[:70_000] + b"changed" + LARGE[70_007:])


def atomic_save(project: Project) -> None:
    mount = project.fork()
    with open(mount / "text", "rb") as reader, open(mount / "text.tmp", "wb", buffering=0) as writer:
        writer.write(b"saved")
        os.fsync(writer.fileno())
        (mount / "text.tmp").replace(mount / "text")
        same("the replaced file, still open", reader.read(), TEXT)
    project.remount()
    same("the saved file", (mount / "text").read_bytes(), b"saved")
    same("the temporary name", (mount / "text.tmp").exists(), False)


def concurrent_handles(project: Project) -> None:
    mount = project.fork()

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
    project.remount()
    appended = [bytes([letter]) * 99 for letter in b"abcd"] * 200
    same("appended lines", sorted((mount / "log").read_bytes().split()), sorted(appended))


def metadata(project: Project) -> None:
    mount = project.fork()
    ours, theirs = (mount / "text").stat(), (project.root / "text").stat()
    same("inherited metadata", (ours.st_mode, ours.st_mtime_ns), (theirs.st_mode, theirs.st_mtime_ns))
    os.setxattr(mount / "text", "user.note", b"value")
    (mount / "text").chmod(0o750)
    os.utime(mount / "text", ns=(times := (1, 1_234_567_890_123_456_789)))
    project.remount()
    found = (mount / "text").stat()
    same("mode and times", (found.st_mode, found.st_atime_ns, found.st_mtime_ns), (0o100750, *times))
    same("an extended attribute", os.getxattr(mount / "text", "user.note"), b"value")


def mmap(project: Project) -> None:
    mount = project.fork()
    with open(mount / "large", "r+b") as file, mmap_module.mmap(file.fileno(), 0) as mapping:
        same("a mapped file", mapping[:], LARGE)
        mapping[5000:5006] = b"mapped"
        project.cowfs("publish", "w")
        published = (project.root / "large").read_bytes()
        same("a page that was dirty at a publish", published[5000:5006], b"mapped")


def locks(project: Project) -> None:
    mount, sibling = project.fork(), project.fork("sibling")
    script = (
        "import fcntl\n"
        "for lock in fcntl.flock, fcntl.lockf:\n"
        "    try: lock(open('text', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB); print('free')\n"
        "    except OSError: print('locked')\n"
    )
    probe = [sys.executable, "-I", "-c", script]
    with open(mount / "text", "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX)
        same("locks, seen by another process", project.run(probe, mount).stdout.split(), ["locked"] * 2)
        same("locks, seen from another workspace", project.run(probe, sibling).stdout.split(), ["free"] * 2)
    same("locks after closing", project.run(probe, mount).stdout.split(), ["free"] * 2)


def truncation(project: Project) -> None:
    mount = project.fork()
    (mount / "text").write_bytes(b"short")
    os.truncate(mount / "large", 100)
    os.truncate(mount / "large", 10_000)
    project.remount()
    same("a file opened with O_TRUNC", (mount / "text").read_bytes(), b"short")
    same("a file shrunk and grown", (mount / "large").read_bytes(), LARGE[:100] + bytes(9900))


def relay(project: Project) -> None:
    mount = project.fork()

    def read_often() -> int:
        for _ in range(200):
            same("a file", (mount / "text").read_bytes(), TEXT)
            same("a listing", os.listdir(mount / "src"), ["deep"])
        if (requests := project.provider(mount).requests) is None:
            raise Failed("the provider did not report its count of requests")
        return requests

    before = read_often()
    # Python 3.11 sends one ioctl with each open.
    same("the kernel serves warm files by itself", read_often() - before < 300, True)
