"""How git's state in a workspace or its parent affects a publish."""

import pytest

from tests.support.sandbox import LINES


def test_a_file_added_by_force_is_published(repo):
    mount = repo.fork()
    repo.sh("echo x | tee wanted.o unwanted.o; cowfs capture; git add -f wanted.o", mount)
    assert repo.changes() == {"wanted.o": "added"}
    repo.sh("git commit -qm force; echo more >> wanted.o; cowfs publish", mount)
    assert repo.sh("cat *.o") == "x\nmore\n"


@pytest.mark.parametrize("command", ["git merge side", "git stash apply"])
def test_gits_own_conflict_markers_are_not_published(repo, command):
    script = "git switch -qc side; echo one > a; git commit -qam one; git switch -q main"
    repo.sh(f"{script}; echo two > a; git stash -q; echo 3 > a; git commit -qam 3; ! {command}", repo.fork())
    for words in ([], ["--branch", "b"]):
        assert "git" in repo.refused("publish", "w", *words)
    assert (repo.root / "a").read_text() == LINES


def test_files_do_not_land_on_another_branch(repo):
    repo.write({"work": "work"}, repo.fork())
    repo.sh("git switch -qc release")
    assert "made for main, and its parent is now on release" in repo.refused("publish", "w")
    repo.sh("cowfs rebase w; git bisect start")
    assert "bisect" in repo.refused("publish", "w")
    repo.sh("git bisect reset; cowfs publish w; test -e work")
