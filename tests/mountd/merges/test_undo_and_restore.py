"""undo and restore."""

import pytest

from tests.support.sandbox import LINES, files_of

BRANCH_STATUS = "git status --porcelain=v2 --branch"


def test_undoing_a_publish_preserves_later_edits_and_gives_the_work_back(box):
    box.commit({"text": LINES, "gone": "x"})
    mount = box.fork()
    box.sh("sed -i 's/line 2/child/' text; rm gone; mkdir new; echo x > new/file", mount)
    changes, operation = box.changes(), box.json("publish", "w")["operation"]
    box.sh("sed -i s/child/clash/ text")
    box.refused("undo", operation, code=1)
    box.sh("sed -i 's/clash/child/; s/line 9/later/' text")
    box.cowfs("undo", operation)
    assert sorted(files_of(box.root, directories=True)) == ["gone", "text"]
    assert (box.root / "text").read_text() == LINES.replace("line 9", "later")
    assert box.changes() == changes
    assert "already" in box.refused("undo", operation)
    box.refused("undo")
    box.refused("undo", "nonsense")


def test_undoing_a_rebase_puts_git_back_too(box):
    box.commit({"text": LINES})
    mount = box.fork()
    box.sh("echo x > mine; git add mine; git commit -qm mine; sed -i 's/line 2/child/' text", mount)
    before, status = files_of(mount), box.sh(BRANCH_STATUS, mount)
    box.commit({"text": LINES + "parent\n", "added": "x"})
    operation = box.json("rebase", "w")["operation"]
    box.sh(f"cowfs rebase w; cowfs daemon stop; cowfs undo {operation}")
    assert (files_of(mount), box.sh(BRANCH_STATUS, mount)) == (before, status)
    assert box.json("status", "w")["behind"] == 2


def test_undoing_a_discard_brings_the_subtree_back(box):
    parent = box.fork("parent")
    child = box.fork("child", cwd=parent)
    box.write({"work": "work"}, child)
    box.cowfs("publish", cwd=child)
    published = box.json("publish", "parent")["operation"]
    discarded = box.json("discard", "parent")["operation"]
    box.fork("child")
    assert "another workspace named child" in box.refused("undo", discarded)
    box.sh(f"cowfs discard child; cowfs undo {published}; cowfs undo {discarded}")
    assert files_of(box.root) == {} and (child / "work").read_text() == "work"
    assert box.changes("parent") == {"work": "added"}


def test_restore_whole_and_in_part(box):
    box.commit({".gitignore": "*.o", "a": "1", "dir/b": "1"})
    mount = box.fork()
    generation = box.cowfs("capture", "w").stdout.strip()
    box.write({"a": "2", "dir/b": "2", "dir/new": "2", "out.o": "2"}, mount)
    box.write({"parents": "x"})
    box.cowfs("rebase", "w")
    edited = files_of(mount)
    assert "nope" in box.refused("restore", "w", generation, "--", "nope")
    partial = box.json("restore", "w", generation, "--", "dir")["operation"]
    assert box.changes() == {"a": "modified"}
    whole = box.json("restore", "w", generation)["operation"]
    assert box.changes() == {} and sorted(files_of(mount)) == [".gitignore", "a", "dir/b", "out.o"]
    assert box.json("publish", "w")["changes"] == []
    box.sh(f"cowfs undo {whole}; cowfs undo {partial}")
    assert files_of(mount) == edited and "parents" not in box.changes()


@pytest.mark.parametrize("back", ["undo {rebase}", "restore w {generation}"])
def test_going_back_past_a_publish_leaves_its_commits_its_own(box, back):
    box.commit({"a": LINES, "b": LINES})
    mount = box.fork()
    box.sh("sed -i 's/line 5/mine/' a; git commit -qam mine", mount)
    box.commit({"b": "first"})
    ids = {
        "rebase": box.json("rebase", "w")["operation"],
        "generation": box.json("capture", "w")["generation"],
    }
    box.sh(f"cowfs publish w; cowfs {back.format(**ids)}")
    for later in ("true", "cowfs rebase w", "echo second > b; git commit -qm second b; cowfs rebase w"):
        box.sh(later)
        assert [each["subject"] for each in box.json("publish", "w", "--branch", "x")["commits"]] == ["mine"]
    assert box.sh("git log -1 --format=%s; git status --short", mount) == "mine\n"
