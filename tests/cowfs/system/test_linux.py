"""Wrappers of system calls."""

import os

import pytest

from cowfs.system import linux


@pytest.mark.parametrize("open_path", [linux.open_without_symlinks, linux._open_name_by_name])
def test_both_ways_of_opening_without_symlinks(checkout, open_path):
    checkout.sh("mkdir real; echo text > real/file; ln -s real link")
    with open(open_path(bytes(checkout.root / "real/file"), os.O_RDONLY)) as file:
        assert file.read() == "text\n"
    with pytest.raises(NotADirectoryError):
        open_path(bytes(checkout.root / "link/file"), os.O_RDONLY)
