"""Publishing named paths or ignored files, --discard, --check, and the queue behind a check."""

import subprocess

import pytest

import cowfs
from qualification.project import kill
from tests.support.commands import checking
from tests.support.sandbox import BIN, LINES, files_of


def names(box):
    return [agent["name"] for agent in box.json("agents")["agents"]]


def test_publishing_one_path_from_a_running_child(box):
    box.commit({"a": LINES, "dir/b": LINES})
    mount = box.fork()
    box.sh("sed -i 's/line 2/first/' a dir/b", mount)
    with cowfs.open(box.root).workspace("w").lease("a tool call"):
        assert "a tool call has a lease" in box.refused("publish", "w")
        assert "nope" in box.refused("publish", "w", "--", "nope")
        box.cowfs("publish", "w", "--", "b", cwd=box.root / "dir")
    assert (box.root / "a").read_text() == LINES and box.changes() == {"a": "modified"}
    box.sh("sed -i s/first/second/ a dir/b; cowfs publish", mount)
    assert files_of(box.root) == files_of(mount)


def test_ignored_files_travel_when_asked_and_can_be_taken_back(box):
    box.commit({".gitignore": "*.env\nout\n"})
    box.write({"a.env": LINES, "out/gone": "x", "parent.env": "old"})
    mount, sibling = box.fork(), box.fork("sibling")
    box.sh("sed -i 's/line 2/child/' a.env; rm out/gone; echo x > out/new; ln -s $PWD/a.env link.env", mount)
    box.sh("echo more >> a.env; printf new > parent.env")
    before, done = files_of(box.root), box.json("publish", "w", "--include-ignored")
    assert done["ignored_left"] == 0 and box.json("publish", "w", "--include-ignored")["changes"] == []
    merged = LINES.replace("line 2", "child") + "more\n"
    assert box.sh("ls out; cat parent.env link.env; git status --short") == f"new\nnew{merged}"
    box.cowfs("rebase", "sibling", "--ignored")
    assert box.sh("ls out; cat a.env; readlink link.env", sibling) == f"new\n{merged}{sibling}/a.env\n"
    assert box.changes("sibling") == {}
    box.cowfs("undo", done["operation"])
    assert files_of(box.root) == before
    assert len(box.json("publish", "w", "--include-ignored")["changes"]) == 4


def test_discard_follows_only_a_publish_that_landed(box):
    box.commit({"text": "old\n"})
    box.sh("echo child > text", box.fork())
    box.sh("echo parent > text")
    box.refused("publish", "w", "--discard", code=1)
    box.sh("git checkout -q text; cowfs publish w --discard --dry-run")
    assert names(box) == ["w"]
    done = box.json("publish", "w", "--discard")
    assert names(box) == [] and (box.root / "text").read_text() == "child\n"
    box.cowfs("undo", done["discarded"])
    assert names(box) == ["w"]


def test_a_check_sees_the_merged_result_and_leaves_nothing(box):
    box.commit({"a": "1\n", "b": "1\n", ".gitignore": "sum\n", "Makefile": "sum: a b\n\tcat a b > sum\n"})
    mount = box.fork()
    box.sh("echo 2 > a", mount)
    box.sh("echo 3 > b; make")
    before = files_of(box.root)
    failed = box.cowfs("--json", "publish", "w", "--check", "make -s; cat sum; touch junk; exit 7", code=1)
    assert "2\n3\n" in failed.stderr and '"code": 7' in failed.stdout
    assert files_of(box.root) == before
    box.write({".config/cowfs/config.toml": 'check = "false"'}, box.path / "home")
    box.write({".cowfs.toml": 'check = "true"'})
    box.cowfs("publish", "w", code=1)
    box.cowfs("publish", "w", "--check", "touch junk")
    assert box.sh("cat a; ls") == "2\nMakefile\na\nb\nsum\n"
    assert [each.name for each in cowfs.daemon_status().providers] == ["w"]


@pytest.mark.parametrize("moves", ["child", "parent"])
def test_what_passed_is_what_lands(box, moves):
    box.commit({"a": "old\n", "b": "old\n"})
    mount = box.fork()
    box.sh("echo checked > a", mount)
    with checking(box, "w") as process:
        box.sh("echo late > b", mount if moves == "child" else box.root)
        (box.path / "go").touch()
    assert process.returncode == 0
    assert (box.path / "seen").read_text().endswith(box.sh("cat a b"))
    assert box.changes() == ({"b": "modified"} if moves == "child" else {})


@pytest.mark.parametrize("first", ["passes", "dies"])
def test_publishes_queue_behind_a_check(box, first):
    box.commit({"a": "old\n", "b": "old\n"})
    box.sh("echo one > a", box.fork("one"))
    box.sh("echo two > b", box.fork("two"))
    with (
        checking(box, "one") as one,
        subprocess.Popen([BIN / "cowfs", "publish", "two"], cwd=box.root) as two,
    ):
        assert names(box) == ["one", "two"] and box.changes("two") and two.poll() is None
        (box.path / "go").touch() if first == "passes" else kill(one.pid)
    assert box.sh("cat a b") == ("one\ntwo\n" if first == "passes" else "old\ntwo\n")
    assert (box.path / "seen").read_text() == "one\nold\n"
