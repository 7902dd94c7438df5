"""`cowfs git`."""

import pytest

from tests.support.sandbox import LINES, files_of


@pytest.fixture(params=["root", "workspace"])
def clashing(request, box):
    """A parent in which the merge of `w` has left conflicts."""
    box.commit({"text": LINES, "gone": LINES * 2, "other": "old\n"})
    parent = box.root if request.param == "root" else box.fork("parent")
    box.sh("sed -i 's/line 3/child/' text; rm gone; echo x > new", box.fork(cwd=parent))
    box.sh("sed -i 's/line 3/parent/' text gone", parent)
    conflicts = box.json("git", "merge", "agents/w", cwd=parent, code=1)["conflicts"]
    assert [conflict["kind"] for conflict in conflicts] == ["modify/delete", "text"]
    box.sh("cowfs daemon stop; cowfs daemon start")
    assert "<<<<<<< parent\nparent\n=======\nchild\n>>>>>>> agents/w\n" in (parent / "text").read_text()
    return parent


def test_a_merge_is_resolved_in_the_parent(box, clashing):
    git = files_of(box.root / ".git")
    assert "left conflicts" in box.refused("publish", "w", cwd=clashing)
    assert "markers" in box.refused("git", "add", "text", cwd=clashing, code=1)
    assert "U\tgone" in box.cowfs("git", "status", cwd=clashing).stderr
    box.sh("echo resolved > text; cowfs git add text", clashing)
    assert "gone" in box.refused("git", "merge", "--continue", cwd=clashing, code=1)
    box.sh("rm gone; cowfs git add -A; cowfs git merge --continue", clashing)
    assert box.json("publish", "w", cwd=clashing)["changes"] == []
    assert box.sh("cat text new", clashing) == "resolved\nx\n" and files_of(box.root / ".git") == git


def test_an_abort_preserves_unrelated_edits_and_gives_the_work_back(box, clashing):
    box.sh("sed -i '/^[=<>]/d; $a mine' text; echo mine | tee other mine; cowfs git merge --abort", clashing)
    assert (clashing / "text").read_text() == LINES.replace("line 3", "parent") + "mine\n"
    assert box.sh("ls; cat other", clashing) == "gone\nmine\nother\ntext\nmine\n"
    assert box.changes() == {"text": "modified", "gone": "deleted", "new": "added"}


def test_diff_and_a_clean_merge(box):
    box.commit({"text": LINES, "agents/file": "old\n"})
    box.sh("echo more >> text; echo x > new", box.fork())
    assert box.sh("cowfs git diff agents/w -- text") == box.sh("cowfs diff w -- text") != ""
    assert box.sh("cowfs git diff --name-status agents/w") == "A\tnew\nM\ttext\n"
    assert "+new" in box.sh("echo new > agents/file; cowfs git diff agents/file")
    assert "no workspace named" in box.refused("git", "merge", "agents/typo")
    assert len(box.json("git", "merge", "agents/w")["changes"]) == 2


def test_other_verbs_in_a_root_use_private_history_and_can_be_undone(box):
    box.commit({"text": LINES, ".gitignore": ".env\n"})
    assert box.sh("cowfs git log --format=%s") == "change\n"
    box.sh("git commit -q --allow-empty -m later; echo edited >> text; echo x | tee new .env")
    before, git = files_of(box.root), files_of(box.root / ".git")
    operations = [box.json("git", *words)["operation"] for words in (["reset", "--hard"], ["clean", "-fdx"])]
    assert box.sh("ls -A") == ".git\n.gitignore\ntext\n"
    box.sh("; ".join(f"cowfs undo {operation}" for operation in operations))
    assert files_of(box.root) == before
    assert box.sh("cowfs git commit -qam private; cowfs git log --format=%s") == "private\nlater\nchange\n"
    box.cowfs("git", "nonsense", code=1)
    box.refused("git", "--git-dir=.git", "gc")
    assert files_of(box.root / ".git") == git


def test_other_verbs_without_a_repository_and_in_a_workspace(box):
    box.write({"text": LINES})
    script = "cowfs git add -A; cowfs git commit -qm here; cowfs git log -1 --format=%s; ls -A"
    assert box.sh(script) == box.sh(script, box.fork()) == "here\ntext\n"
    box.commit({})
    mount = box.fork("second")
    assert box.sh("echo x >> text; cowfs git commit -qam mine; git log -1 --format=%s", mount) == "mine\n"
