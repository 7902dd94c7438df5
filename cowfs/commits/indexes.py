"""Reading, making and installing index files in a private repository."""

import glob
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress

from cowfs.errors import Fault
from cowfs.git.objects import Blob, Edits, Objects
from cowfs.git.private import BASE_INDEX
from cowfs.git.program import GitFailed
from cowfs.paths import show

_LOCK_WAIT = 10


def _scratch_copy(objects: Objects, git_dir: bytes, name: bytes) -> bytes:
    """Commands that read an index may also rewrite it."""
    scratch = os.fsencode(objects.git_dir)
    with suppress(FileNotFoundError):
        os.unlink(scratch + b"/index")
    for file in os.listdir(git_dir):
        if file == name or file.startswith(b"sharedindex."):
            shutil.copy2(git_dir + b"/" + file, scratch + b"/" + (b"index" if file == name else file))
    return scratch + b"/index"


def are_equal(one: bytes, other: bytes) -> bool:
    """Much quicker than asking git for their trees."""
    with suppress(FileNotFoundError), open(one, "rb") as first, open(other, "rb") as second:
        return first.read() == second.read()
    return False


def tree_of(objects: Objects, git_dir: bytes, name: bytes) -> bytes | None:
    """None if it has unmerged entries."""
    try:
        return objects.run("write-tree", "--missing-ok", index=_scratch_copy(objects, git_dir, name)).strip()
    except GitFailed:
        return None


def derive(
    objects: Objects, git_dir: bytes, source: bytes, target: bytes, reset_to: bytes | None, edits: Edits
) -> None:
    """A copy of the index `source`, with its flags and stat data, and with `edits`."""
    if not edits and not reset_to:
        link(git_dir, source, target)
        return
    index = _scratch_copy(objects, git_dir, source)
    written = os.stat(index).st_mtime_ns if os.path.exists(index) else 0
    if reset_to:
        objects.run("read-tree", "-i", "--reset", reset_to, index=index)
    nothing = Blob(b"0", b"0" * len(objects.tree_of(None)))
    ordered = sorted(edits.items(), key=lambda edit: edit[1] is not None)
    lines = b"".join(b"%s %s\t%s\0" % (*(blob or nothing), path) for path, blob in ordered)
    objects.run("update-index", "--no-split-index", "-z", "--index-info", data=lines, index=index)
    shutil.copyfile(index, git_dir + b"/" + target)
    # Entries that were too new to trust must stay so.
    os.utime(git_dir + b"/" + target, ns=(written, written))


def link(git_dir: bytes, source: bytes, target: bytes) -> None:
    with suppress(FileNotFoundError):
        os.link(git_dir + b"/" + source, git_dir + b"/" + target)


def install(git_dir: bytes, source: bytes, name: bytes) -> None:
    """By git's own protocol: take the lock file, then rename it."""
    wanted, target, lock = (git_dir + b"/" + each for each in (source, name, name + b".lock"))
    deadline = time.monotonic() + _LOCK_WAIT
    if not os.path.exists(wanted):
        with suppress(FileNotFoundError):
            os.unlink(target)
        return
    while not (os.path.exists(target) and os.path.samefile(wanted, target)):
        with suppress(FileExistsError):
            os.link(wanted, lock)
        with suppress(FileNotFoundError):
            if os.path.samefile(wanted, lock):
                os.rename(lock, target)
                return
        if time.monotonic() > deadline:
            raise Fault(
                f"git holds {show(lock)}", "if no git is running there, delete that file and try again"
            )
        time.sleep(0.02)


def tidy(git_dir: bytes, needed: Collection[bytes] = ()) -> None:
    """Remove the indexes that moves were made of."""
    for name in glob.glob(b"cowfs-*", root_dir=git_dir):
        if name != BASE_INDEX and name not in needed:
            os.unlink(git_dir + b"/" + name)
