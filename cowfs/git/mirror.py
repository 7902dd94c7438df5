"""The directory above a private repository, which git reports as the main worktree.

Scripts go there through `git worktree list` or `--git-common-dir`. It has a symlink for each name at the
top of the mount, so that they find the workspace's own files.
"""

import os

from cowfs.git import config
from cowfs.git.repository import Repository
from cowfs.paths import join
from cowfs.system.linux import open_without_symlinks

_MAX_NAMES = 1000


def mirror(private: Repository, names: set[bytes]) -> None:
    """Bring those symlinks, and the work tree's path for git libraries, up to date."""
    config.name_the_work_tree(private)
    wanted = {name: join(private.work_tree, name) for name in sorted(names)[:_MAX_NAMES]}
    # A confined command may have put a symlink on the way.
    directory = open_without_symlinks(os.path.dirname(private.git_dir), os.O_RDONLY | os.O_DIRECTORY)
    try:
        for each in list(os.scandir(directory)):
            name = os.fsencode(each.name)
            if each.is_symlink() and os.readlink(name, dir_fd=directory) != wanted.get(name):
                os.unlink(name, dir_fd=directory)
            else:
                wanted.pop(name, None)
        for name, target in wanted.items():
            os.symlink(target, name, dir_fd=directory)
    finally:
        os.close(directory)
