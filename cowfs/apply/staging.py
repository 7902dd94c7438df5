"""The staging directory, where a plan's new files wait and the files that they displace land."""

import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cowfs.errors import Refused
from cowfs.merge.plan import Step
from cowfs.paths import STAGING, show, split
from cowfs.system.linux import RENAME_EXCHANGE, make_durable, opened, rename, write_sparse
from cowfs.tree.contents import Contents
from cowfs.tree.entry import Entry

RESERVE = b"/reserve"
# This file sorts before the staged ones, so its presence shows that nobody has cleaned them out.
MARK = b"/.gitignore"
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def staging_names(target_id: str) -> tuple[bytes, bytes]:
    """The directory that a plan is staged in, and the one for what has to be staged again."""
    # With the id in the name, two state directories that share a root do not collide.
    name = STAGING + target_id.encode()
    return name, name + b"-again"


def remove_staging(staging: bytes) -> None:
    with suppress(FileNotFoundError):
        try:
            # In a mount, this removes the directory's contents too.
            os.rmdir(staging)
        except OSError:
            shutil.rmtree(staging)


def create_staging(staging: bytes) -> None:
    remove_staging(staging)
    os.mkdir(staging, 0o700)
    with opened(staging) as fd:
        # Ignore everything, so that `git add -A` at the wrong moment picks up no staged file.
        with opened(b".gitignore", _CREATE, fd) as file:
            os.write(file, b"*\n")
        os.mkdir(b"probe", dir_fd=fd)
        try:
            for _ in range(2):
                rename(fd, b"probe", fd, b".gitignore", RENAME_EXCHANGE)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            raise Refused(
                f"the filesystem of {show(os.path.dirname(staging))} cannot swap two files atomically",
                "move the checkout to a local filesystem, or use `cowfs diff NAME | git apply`",
            ) from error


def stage_copies(contents: Contents, staging: bytes, entries: Mapping[bytes, Entry]) -> None:
    """Write full copies of `entries` into `staging`. A provider stages by reference instead."""
    first_names: dict[int, bytes] = {}
    with opened(staging) as directory:
        for name, entry in entries.items():
            if entry.link and (first := first_names.setdefault(entry.link, name)) != name:
                os.link(first, name, src_dir_fd=directory, dst_dir_fd=directory)
            elif entry.is_symlink:
                os.symlink(contents.whole(entry), name, dir_fd=directory)
            elif entry.is_dir:
                os.mkdir(name, dir_fd=directory)
                os.chmod(name, entry.mode & 0o777, dir_fd=directory)
            else:
                with opened(name, _CREATE, directory) as fd:
                    write_sparse(fd, contents.chunks(entry.content, entry.size))
                    _set_xattrs(fd, entry)
                    os.fchmod(fd, entry.mode & 0o777)
            # Run as root, a publish must not take files away from their owner.
            if os.geteuid() == 0:
                with suppress(OSError):
                    os.chown(name, entry.uid, entry.gid, dir_fd=directory, follow_symlinks=False)
    make_durable(staging, [name for name, entry in entries.items() if entry.is_file])


def reserve_for_names(staging: bytes, steps: Sequence[Step]) -> None:
    """Reserve disk space for the plan's new names: directories may grow once the plan must not fail."""
    added = [step.path for step in steps if step.old is None]
    if size := 1024 * len(added) + 16384 * len({split(path)[0] for path in added}):
        with opened(staging + RESERVE, _CREATE) as fd:
            os.posix_fallocate(fd, 0, size)


def _set_xattrs(fd: int, entry: Entry) -> None:
    try:
        for name, value in (entry.xattrs or {}).items():
            os.setxattr(fd, name, value)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
