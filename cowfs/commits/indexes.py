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
# The tags of `git ls-files -v` that show each.
_MARKS = {"assume-unchanged": (b"h", b"s"), "skip-worktree": (b"S", b"s")}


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
    _save(index, git_dir + b"/" + target, written)


def carry_marks(objects: Objects, git_dir: bytes, base: bytes, own: bytes, target: bytes) -> None:
    """Repeat in `target` what `--assume-unchanged` and `--skip-worktree` did between `base` and `own`."""

    def tags(name: bytes) -> set[bytes]:
        return set(objects.run("ls-files", "-zv", index=_scratch_copy(objects, git_dir, name)).split(b"\0"))

    if are_equal(git_dir + b"/" + base, git_dir + b"/" + own):
        return
    before, now = tags(base), tags(own)
    old = {line[2:]: line[:1] for line in before - now}
    changes: dict[str, set[bytes]] = {}
    for line in now - before:
        for option, marked in _MARKS.items():
            if (is_set := line[:1] in marked) != (old.get(line[2:]) in marked):
                changes.setdefault(f"--{option}" if is_set else f"--no-{option}", set()).add(line[2:])
    if not changes or not os.path.exists(path := git_dir + b"/" + target):
        return
    present, index = {line[2:] for line in tags(target)}, _scratch_copy(objects, git_dir, target)
    for option, paths in changes.items():
        data = b"".join(each + b"\0" for each in paths & present)
        objects.run("update-index", "--no-split-index", option, "-z", "--stdin", data=data, index=index)
    _save(index, path, os.stat(path).st_mtime_ns)


def _save(index: bytes, target: bytes, written: int) -> None:
    # It may be another name of the base's index.
    with suppress(FileNotFoundError):
        os.unlink(target)
    shutil.copyfile(index, target)
    # Entries that were too new to trust must stay so.
    os.utime(target, ns=(written, written))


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
