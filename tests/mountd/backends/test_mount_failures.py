"""A machine that cannot mount gets an error that names the cause."""

import os
import shutil

import pytest

from tests.support.sandbox import Sandbox, mount_namespace


@pytest.mark.mount
def test_no_dev_fuse(scratch):
    with mount_namespace("mount -t tmpfs none /dev; touch /dev/null") as prefix:
        box = Sandbox(scratch, prefix)
        try:
            assert "/dev/fuse does not exist" in box.refused("fork", "w")
            assert box.json("agents")["agents"] == []
        finally:
            box.close()


def test_no_fusermount3(box):
    (box.path / "bin").mkdir()
    (box.path / "bin/git").symlink_to(shutil.which("git"))
    assert "apt install fuse3" in box.refused("fork", "w", env={"PATH": str(box.path / "bin")})


def test_a_mount_that_fails_leaves_the_name_free(box):
    box.write({"bin/fusermount3": "#!/bin/sh\necho 'fusermount3: not permitted' >&2; exit 1"}, box.path)
    (box.path / "bin/fusermount3").chmod(0o755)
    path = {"PATH": f"{box.path}/bin:{os.environ['PATH']}"}
    assert "not permitted" in box.refused("fork", "w", env=path)
    (box.path / "bin/fusermount3").unlink()
    assert box.fork().is_mount()
