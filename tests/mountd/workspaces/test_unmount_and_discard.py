"""Unmounting, moving and discarding a workspace."""

import pytest

import cowfs
from qualification.project import wait_for
from tests.support.mounts import serves


def test_unmount_and_mount_elsewhere(box):
    mount = box.fork()
    (mount / "work").write_text("work")
    with open(mount / "work"):
        assert "in use" in box.refused("unmount", "w")
    box.cowfs("unmount", "w")
    assert not mount.exists()
    assert box.json("agents")["agents"][0]["state"] == "unmounted"
    assert box.changes() == {"work": "added"}
    elsewhere = box.path / "else where, really"
    assert box.cowfs("mount", "w", "--at", elsewhere).stdout == f"{elsewhere}\n"
    assert box.json("status", cwd=elsewhere)["name"] == "w"
    assert (elsewhere / "work").read_text() == "work"


def test_an_unmount_from_outside_is_respected(box):
    mount = box.fork()
    (mount / "work").write_text("work")
    box.run(["fusermount3", "-u", mount])
    wait_for(lambda: box.json("agents")["agents"][0]["state"] == "unmounted")
    box.cowfs("publish", "w")
    assert (box.root / "work").read_text() == "work"


def test_discard_takes_the_subtree_and_can_be_taken_back(box):
    box.write({".gitignore": "*.o"})
    parent = box.fork("parent")
    child = box.fork("child", cwd=parent)
    box.write({"work": "work", "out.o": "built"}, parent)
    with open(child / "open", "w"):
        assert "child is in use" in box.refused("discard", "parent")
        assert serves(parent) and serves(child)
    done = box.json("discard", "parent")
    assert box.json("agents")["agents"] == [] and not parent.exists() and not child.exists()
    assert [event["operation"] for event in box.json("log")["events"]] == [done["operation"]] * 2

    again = box.fork("parent", "--from", done["generations"]["parent"])
    assert (again / "out.o").read_text() == "built"
    assert box.changes("parent") == {"work": "added"}
    box.cowfs("discard", "parent", cwd=again)


def test_a_handle_never_reaches_a_later_workspace_of_the_same_name(box):
    root = cowfs.open(box.root)
    with root.fork("w") as first:
        first.discard()
        second = root.fork("w")
    with pytest.raises(cowfs.Refused):
        first.publish()
    assert serves(second.path)
