"""Making a workspace's private repository from its parent's."""

import os
import re
import shutil
from contextlib import suppress

from cowfs.git import config, program
from cowfs.git.pool import Pool
from cowfs.git.repository import Head, Repository

# The index as it came from the parent: the ancestor when a rebase merges the two indexes.
BASE_INDEX = b"cowfs-base-index"
# The state of a merge, rebase or bisect that the parent is in the middle of.
_UNDER_WAY = re.compile(
    rb"(MERGE|BISECT|SQUASH|REVERT|REBASE|CHERRY_PICK|ORIG)_[A-Z_]+$|rebase-\w+$|sequencer$"
)
# The refs among that state. They are not files if the parent stores its refs in a reftable.
_STATE_REFS = (
    b"CHERRY_PICK_HEAD",
    b"REVERT_HEAD",
    b"REBASE_HEAD",
    b"ORIG_HEAD",
    b"MERGE_AUTOSTASH",
    b"BISECT_HEAD",
)
# The commits that the parent's refs and stashes named at the fork, one a line.
INHERITED_TIPS = b"cowfs.inherited"
_SHARED = (b"hooks", b"info/exclude", b"info/attributes", b"info/grafts", b"shallow")


def create(parent: Repository, private: Repository, pool: Pool) -> Head:
    """Make `private` from `parent` and return its HEAD. The parent is not written, nor needed later."""
    git_dir = private.git_dir
    program.create_bare(os.fsdecode(git_dir), parent.algorithm)
    for directory in (b"objects/info", b"refs/heads", b"refs/tags", b"info", b"hooks"):
        os.makedirs(git_dir + b"/" + directory, exist_ok=True)
    _write(git_dir + b"/objects/info/alternates", pool.objects + b"\n")
    head = _copy_refs(parent, git_dir)
    if copy_index(parent, git_dir, b"index"):
        # git replaces an index and never rewrites it, so a link is as good as a copy.
        os.link(private.index, git_dir + b"/" + BASE_INDEX)
    for name in _SHARED:
        _copy(parent.common_dir, git_dir, name)
    for name in (b"info/sparse-checkout", *filter(_UNDER_WAY.match, os.listdir(parent.git_dir))):
        _copy(parent.git_dir, git_dir, name)
    if parent.settings.value(b"extensions.refstorage") not in (None, b"files"):
        for name, commit in parent.resolve(_STATE_REFS).items():
            _write(git_dir + b"/" + name, commit + b"\n")
    _relink_hooks(parent, private)
    config.inherit(parent, private)
    # Last, so that the pool has every object that the refs and the index name.
    pool.fill(parent)
    return head


def copy_index(source: Repository, git_dir: bytes, name: bytes) -> bool:
    """Copy an index with its mtime, by which git tells entries too new to trust. False if there is none."""
    try:
        with open(source.index, "rb") as index:
            found = os.fstat(index.fileno())
            shutil.copyfile(f"/proc/self/fd/{index.fileno()}", git_dir + b"/" + name)
    except FileNotFoundError:
        return False
    os.utime(git_dir + b"/" + name, ns=(found.st_atime_ns, found.st_mtime_ns))
    for shared in os.listdir(source.git_dir):
        if shared.startswith(b"sharedindex.") and not os.path.exists(git_dir + b"/" + shared):
            _copy(source.git_dir, git_dir, shared)
    return True


def _copy_refs(parent: Repository, git_dir: bytes) -> Head:
    """Copy the parent's refs and return its HEAD. git lists them, so their storage does not matter."""
    packed, tips, head = [], [], None
    for line in parent.run("for-each-ref", "--format=%(HEAD)%(objectname) %(refname) %(symref)").splitlines():
        commit, name, target = line[1:].split(b" ")
        tips.append(commit)
        if target:
            _write(git_dir + b"/" + name, b"ref: %s\n" % target)
        elif name.startswith((b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")):
            _write(git_dir + b"/" + name, commit + b"\n")
        else:
            packed.append(b"%s %s\n" % (commit, name))
        if line.startswith(b"*"):
            head = Head(name, commit)
        if name == b"refs/stash":
            tips += _copy_stash(parent, git_dir)
    _write(git_dir + b"/" + INHERITED_TIPS, b"\n".join(tips))
    _write(git_dir + b"/packed-refs", b"".join(packed))
    head = head or parent.head()
    _write(git_dir + b"/HEAD", b"ref: %s\n" % head.branch if head.branch else b"%s\n" % (head.commit or b""))
    return head


def _copy_stash(parent: Repository, git_dir: bytes) -> list[bytes]:
    form = "--format=%H %gn <%ge> %ct +0000%x09%gs"
    entries = parent.run("log", "-g", "--no-show-signature", form, "refs/stash", "--").split(b"\n")[-2::-1]
    commits = [entry.partition(b" ")[0] for entry in entries]
    previous = [b"0" * len(commit) for commit in commits[:1]] + commits[:-1]
    _write(
        git_dir + b"/logs/refs/stash",
        b"".join(b"%s %s\n" % pair for pair in zip(previous, entries, strict=True)),
    )
    return commits


def _write(path: bytes, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def _copy(source: bytes, target: bytes, name: bytes) -> None:
    old, new = os.fsdecode(source + b"/" + name), os.fsdecode(target + b"/" + name)
    if os.path.isdir(old):
        samples = shutil.ignore_patterns("*.sample")
        shutil.copytree(old, new, symlinks=True, ignore=samples, dirs_exist_ok=True)
    else:
        with suppress(FileNotFoundError):
            shutil.copy2(old, new)


def _relink_hooks(parent: Repository, private: Repository) -> None:
    """Make symlinked hooks absolute: often they lead into the work tree, which is now elsewhere."""
    hooks = private.git_dir + b"/hooks/"
    for name in os.listdir(hooks):
        if os.path.islink(hooks + name):
            origin = os.path.realpath(parent.common_dir + b"/hooks")
            target = os.path.normpath(os.path.join(origin, os.readlink(hooks + name)))
            os.unlink(hooks + name)
            os.symlink(config.relocated(target, parent, private), hooks + name)
