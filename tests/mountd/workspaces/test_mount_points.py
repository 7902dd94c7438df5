"""Where a workspace is mounted."""

import os

from tests.support.sandbox import files_of


def test_workspaces_and_checks_lie_beside_the_root_and_leave_nothing(box):
    box.write({"a": "a"})
    box.write({"library": "beside", "project.taken/file": "someone's"}, box.path)
    before = sorted(os.listdir(box.path))
    mount = box.fork()
    assert (mount, box.fork("child", cwd=mount)) == (box.path / "project.w", box.path / "project.child")
    assert box.fork("taken") == box.path / "project.taken-2"
    box.sh("echo b > b; cowfs publish --check 'grep -q beside ../library'", mount)
    box.sh("cowfs discard w; cowfs unmount taken")
    assert sorted(set(os.listdir(box.path)) - {"state"}) == before


def test_the_mounts_setting_names_a_fixed_directory(box):
    box.write({"home/.config/cowfs/config.toml": 'mounts = "~/work"', "other/project/a": "a"}, box.path)
    forked = box.json("fork", "w")
    assert (forked["mount"], forked["warnings"]) == (f"{box.path}/home/work/project.w", [])
    assert box.fork(cwd=box.path / "other/project") == box.path / "home/work/project.w-2"


def test_a_root_inside_another_checkout_gets_the_state_directory(box):
    box.commit({"inner/a": "a"})
    forked = box.json("fork", "w", "--root", "inner")
    assert forked["mount"] == f"{box.home}/mounts/inner.w" and "another project" in forked["warnings"][0]
    assert box.sh("git status --short") == ""


def test_a_directory_that_cannot_be_written_gets_the_state_directory(user):
    user.sh("mkdir -p closed/shop; chmod 555 closed")
    forked = user.json("fork", "w", cwd=user.root / "closed/shop")
    user.sh("chmod 755 closed")
    assert forked["mount"] == f"{user.home}/mounts/shop.w" and "not writable" in forked["warnings"][0]


def test_a_later_root_above_a_mount_leaves_that_mount_out(box):
    box.write({"inner/a": "a"})
    inner = box.fork(cwd=box.root / "inner")
    assert list(files_of(box.fork("outer", "--root", box.root))) == ["inner/a"]
    box.sh("cowfs unmount w; cowfs mount w", box.root / "inner")
    assert list(files_of(inner)) == ["a"]
