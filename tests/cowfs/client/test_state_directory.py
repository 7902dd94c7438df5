"""State directories that are unusual or unusable."""

import os

from tests.support.sandbox import files_of


def test_a_state_directory_inside_the_root(box, monkeypatch):
    monkeypatch.setenv("COWFS_HOME", str(box.root / "state"))
    assert "inside the root" in box.refused("fork", "w")
    assert os.listdir(box.root) == []
    box.cowfs("daemon", "start")
    assert "inside the root" in box.refused("fork", "w")


def test_a_state_directory_that_is_something_else(checkout, monkeypatch):
    checkout.write({"mine/tmp/file": "mine", "plain": ""}, checkout.path)
    assert "other files" in checkout.refused("fork", env={"COWFS_HOME": str(checkout.path / "mine")})
    assert "Not a directory" in checkout.refused("fork", env={"COWFS_HOME": str(checkout.path / "plain")})
    assert set(files_of(checkout.path / "mine")) == {"tmp/file"}


def test_a_very_long_state_directory(box, monkeypatch):
    monkeypatch.setenv("COWFS_HOME", str(box.path.joinpath(*["long name, " + "x" * 200] * 8)))
    box.commit({"a": "a"})
    box.sh("echo work > b; cowfs publish", box.fork())
    assert (box.root / "b").read_text() == "work\n"


def test_a_store_of_a_newer_format(box):
    (box.fork() / "work").write_text("work")
    box.cowfs("daemon", "stop")
    known = (box.home / "store/format").read_text()
    (box.home / "store/format").write_text("999\n")
    before = files_of(box.home / "store")
    assert "format 999" in box.refused("agents")
    assert files_of(box.home / "store") == before
    (box.home / "store/format").write_text(known)
    assert box.changes() == {"work": "added"}
