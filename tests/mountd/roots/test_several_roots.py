"""One workspace over several roots."""

import pytest

from tests.support.sandbox import LINES, files_of


@pytest.fixture
def both(box):
    box.commit({"text": LINES})
    box.write({"text": LINES}, box.path / "lib")
    box.sh("git init -q; git add .; git commit -qm lib; echo '*.tmp' > .git/info/exclude", box.path / "lib")
    box.sh(f"ln -s {box.path}/lib/text link")
    mount = box.fork("w", "--root", "project", "--root", "lib", cwd=box.path)
    box.sh("sed -i 's/line 2/child/' lib/text project/text; touch lib/a.tmp", mount)
    return mount


def test_they_are_forked_and_published_together(box, both):
    assert box.sh("ls; git -C lib status --short; readlink project/link", both) == (
        f"lib\nproject\n M text\n{both}/lib/text\n"
    )
    assert box.changes() == {"lib/text": "modified", "project/text": "modified"}
    assert box.sh("cowfs diff w --name-status -- text") == "M\tproject/text\n"
    assert "already a workspace" in box.refused("fork", "w")
    box.sh("echo x > stray; cowfs daemon stop", both)
    done = box.json("publish", "w", "--check", "grep child lib/text project/text", cwd=box.path)
    assert "did not publish stray, which is in none of the roots" in done["warnings"][0]
    assert box.sh("grep -c child text link") == "text:1\nlink:1\n"
    box.cowfs("undo", done["operation"], cwd=box.path / "lib")
    assert box.sh("cat text link") == LINES * 2
    assert [event["kind"] for event in box.json("log")["events"]] == ["undo", "publish"]


@pytest.mark.parametrize("root", ["lib", "project"])
def test_trouble_in_one_changes_none(box, both, root):
    place = box.path / root
    box.sh("git checkout -qb elsewhere", place)
    assert f"{root} is now on elsewhere" in box.refused("publish", "w")
    box.sh("git checkout -q main", place)
    with open(place / "text", "a"):
        assert f"{root}/text" in box.refused("publish", "w")
    box.sh(f"mv {root} away; cowfs publish 2>&1 | grep 'is gone' || true; mv away {root}", both)
    assert box.sh("cat text link; ls -A") == LINES * 2 + ".git\nlink\ntext\n"
    box.sh("sed -i 's/line 2/parent/' text; git commit -qam parent", place)
    before = files_of(box.path / "lib"), files_of(box.root)
    assert box.json("publish", "w", code=1)["conflicts"][0]["path"] == f"{root}/text"
    box.cowfs("git", "merge", "agents/w", code=1)
    box.cowfs("git", "merge", "--abort", cwd=box.path / "lib")
    assert (files_of(box.path / "lib"), files_of(box.root)) == before
    box.refused("rebase", "w", code=1)
    box.sh(
        "echo resolved > text; cowfs rebase --continue; git log -1 | grep parent; cowfs publish", both / root
    )
    assert (place / "text").read_text() == "resolved\n"


def test_exec_children_and_branches(box, both):
    assert box.sh(f"cowfs exec w -- grep -c child {box.path}/lib/text text").count(":1") == 2
    child = box.fork("child", cwd=both)
    box.sh("echo x > new; readlink link | grep child/lib; cowfs publish", child / "project")
    box.cowfs("publish", "w", "--branch", "work")
    assert (
        box.sh("git diff --name-only main work; git -C ../lib diff --name-only main work")
        == "new\ntext\ntext\n"
    )


def test_roots_that_cannot_go_together(box):
    box.sh("mkdir -p a/src b/src")
    assert "lies inside" in box.refused("fork", "--root", "a", "--root", "a/src")
    assert "same directory" in box.refused("fork", "--root", "a/src", "--root", "b/src")
    assert "not a directory" in box.refused("fork", "--root", "a", "--root", "nope")
    assert "at most 256" in box.refused("fork", "--root=a", *(f"--root={number}" for number in range(256)))
