"""Each works, or gets one line with the cause and one with a hint. Nothing is lost."""

import os
import shutil
import socket

import pytest
from sandbox import Sandbox, files_of, mount_namespace

from cowfs.cli import _COMMANDS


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


def test_bad_and_taken_names(box):
    for name in ("", ".", "..", "a/b", "../x", "a b", "x" * 65, "\x1b[2J", "a\n", os.fsdecode(b"\xff")):
        assert "\x1b" not in box.refused("fork", name)
    (box.fork("agents/naïve-1") / "work").write_text("work")
    assert "already" in box.refused("fork", "naïve-1")
    assert box.changes("naïve-1") == {"work": "added"}
    for command in (
        "path",
        "status",
        "diff",
        "capture",
        "log",
        "rebase",
        "publish",
        "unmount",
        "mount",
        "discard",
    ):
        assert "no workspace named 'missing'" in box.refused(command, "missing")
    assert "not inside a workspace" in box.refused("status")


def test_bad_mount_points(box):
    box.write({"full/file": "mine"}, box.path)
    (box.path / "alias").symlink_to(box.root)
    mount = box.fork("first")
    for at, cause in {
        box.path / "full": "not empty",
        box.path / "full/file": "not a directory",
        box.root / "inside": "inside a root",
        box.path / "alias/inside": "inside a root",
        box.root: "inside a root",
        mount / "nested": "state directory",
    }.items():
        assert cause in box.refused("fork", "w", "--at", at)
    assert os.listdir(box.root) == [] and (box.path / "full/file").read_text() == "mine"
    assert box.fork("w", "--at", "../relative") == box.path / "relative"
    assert "workspace w is there" in box.refused("fork", "x", "--at", "../relative/x")


def test_a_state_directory_inside_the_root(box, monkeypatch):
    monkeypatch.setenv("COWFS_HOME", str(box.root / "state"))
    assert "inside the root" in box.refused("fork", "w")
    assert os.listdir(box.root) == []
    box.cowfs("daemon", "start")
    assert "inside the root" in box.refused("fork", "w")


def test_a_state_directory_that_is_something_else(box, monkeypatch):
    box.write({"mine/tmp/file": "mine", "plain": ""}, box.path)
    assert "other files" in box.refused("fork", env={"COWFS_HOME": str(box.path / "mine")})
    assert "Not a directory" in box.refused("fork", env={"COWFS_HOME": str(box.path / "plain")})
    assert set(files_of(box.path / "mine")) == {"tmp/file"}


def test_the_home_directory_is_no_root_by_accident(box):
    assert "--root" in box.refused("fork", cwd=box.path / "home")
    assert (box.fork("w", "--root", box.path / "home") / ".gitconfig").exists()
    assert box.json("status", "w", cwd=box.path / "home")["changes"] == []


def test_a_very_long_state_directory(box, monkeypatch):
    monkeypatch.setenv("COWFS_HOME", str(box.path.joinpath(*["long name, " + "x" * 200] * 8)))
    box.commit({"a": "a"})
    box.sh("echo work > b; cowfs publish", box.fork())
    assert (box.root / "b").read_text() == "work\n"


def test_a_root_replaced_by_another_directory(box):
    box.commit({"a": "original\n"})
    mount = box.fork()
    (mount / "b").write_text("work\n")
    shutil.rmtree(box.root)
    assert box.json("status", cwd=mount)["behind"] is None
    box.root.mkdir()
    box.commit({"a": "another project\n"})
    for command in ("publish", "rebase"):
        assert "replaced" in box.refused(command, "w")
    assert set(files_of(box.root)) == {"a"}
    assert box.sh("cat a b", mount) == "original\nwork\n"
    assert (box.fork("new") / "a").read_text() == "another project\n"
    box.sh("cowfs diff w | git apply; cowfs discard w")
    assert (box.root / "b").read_text() == "work\n"


def test_unreadable_files_in_the_root(user):
    user.sh("echo 'private*' > .gitignore; mkdir private-dir dir; echo x | tee private secret dir/a")
    user.sh("chmod 0 private private-dir secret dir")
    for name in ("dir", "secret"):
        user.sh(f"chmod 700 dir secret; chmod 0 {name}")
        assert f"project/{name}: Permission denied" in user.refused("fork", "w")
    user.sh("echo 'exclude = [\"secret\"]' > .cowfs.toml")
    mount = user.fork("w", "--keep-all")
    assert "Permission denied" in user.run(["cat", "private"], mount, code=1).stderr
    assert user.sh("cat dir/a", mount) == "x\n"
    user.sh("chmod 700 private-dir")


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


@pytest.mark.parametrize(
    ("text", "cause"),
    [("exclude = [", "Invalid value"), ("Exclude = []", "`Exclude`"), ('exclude = "a"', "$.exclude")],
)
def test_bad_settings(box, text, cause):
    box.write({".cowfs.toml": text})
    message = box.refused("fork")
    assert ".cowfs.toml" in message and cause in message


def test_misuse_of_the_command_line(box):
    for words in (
        [],
        ["frok"],
        ["fork", "--what"],
        ["discard"],
        ["-C", "nowhere", "agents"],
        ["fork", "--from", "0"],
    ):
        box.refused(*words)
    assert box.json("path", "missing", code=2).keys() == {"error", "hint"}
    for command in _COMMANDS:
        assert f"cowfs {command}" in box.cowfs(command, "--help").stdout.partition("example:")[2]


def test_a_result_that_cannot_be_written(box):
    error = box.run(["sh", "-c", "cowfs daemon status > /dev/full"], code=3).stderr
    assert "No space left" in error and len(error.splitlines()) == 2


def test_garbage_on_the_socket_harms_nobody(box):
    pid = box.json("daemon", "start")["pid"]
    for garbage in (b"", b"\xff" * 8, b"\0\0\0\3abc", b"\0\0\0\1\x80"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(box.home / "mountd.sock"))
            connection.sendall(garbage)
    assert box.json("daemon", "status")["pid"] == pid
