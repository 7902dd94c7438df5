"""What a rebase does to a workspace's HEAD, index and commits."""

from tests.support.repositories import STATUS
from tests.support.sandbox import LINES


def test_rebase_moves_head_and_index_and_replays_commits(repo):
    mount = repo.fork()
    repo.sh("git switch -qc mine; sed -i 's/line 9/mine/' a; git commit -qam mine --author 'A <a@b>'", mount)
    repo.sh("echo staged > staged; git add staged; echo loose >> other/c", mount)
    repo.sh(
        "sed -i 's/line 1$/theirs/' a; git rm -q gone; git commit -qam theirs;echo 3 > second; git add second"
    )
    repo.cowfs("rebase", "w")
    assert repo.sh("git log -2 --format='%an %s %D'", mount) == "A mine HEAD -> mine\nTest theirs main\n"
    assert repo.sh("git status --short", mount) == " M other/c\nM  second\nA  staged\n"
    assert repo.json("rebase", "w")["operation"] is None


def test_rebase_leaves_unstaged_what_the_workspace_unstaged(box):
    box.commit({"a": "a\n", "b": "b\n", "c": "c\n"})
    box.sh("echo new | tee -a a c new; git add -A")
    mount = box.fork()
    box.sh("git rm -qf new; git restore --staged a", mount)
    for _ in range(2):
        box.sh("echo more >> b; git add b; cowfs rebase w")
        assert box.sh("git status --short", mount) == " M a\nM  b\nM  c\n"


def test_rebase_preserves_the_marks_that_hide_edits_from_git(box):
    box.commit(dict.fromkeys(["a", "b", "c", "gone", "marked"], "x\n"))
    box.sh("git update-index --assume-unchanged marked")
    mount = box.fork()
    box.sh("git update-index --skip-worktree a gone; git update-index --assume-unchanged c", mount)
    box.sh("git update-index --no-assume-unchanged marked; echo local >> a", mount)
    for work in ("git rm -q gone; git commit -qm gone", "echo more >> b; git add b"):
        box.sh(f"{work}; cowfs rebase w")
        assert box.sh("git ls-files -v", mount) == "S a\nH b\nh c\nH marked\n"
    assert box.sh("git status --short", mount) == "M  b\n"
    assert box.changes() == {"a": "modified"}


def test_deleting_a_published_file_that_the_parent_ignores_survives_a_rebase(box):
    box.commit({".gitignore": "build/\n"})
    mount = box.fork()
    box.sh("mkdir build; echo n > build/n; git add -f build/n; cowfs publish; git rm -qf build/n", mount)
    assert (box.root / "build/n").exists()
    box.sh("cowfs rebase w; cowfs publish w")
    assert not (box.root / "build/n").exists()


def test_rebase_follows_a_parent_that_commits_what_was_published(repo):
    mount = repo.fork()
    repo.sh("echo work > work; git add work; git commit -qm 'the work'", mount)
    published = repo.cowfs("publish", "w")
    assert "left 1 commit behind" in published.stderr and "the work" in published.stderr
    repo.sh("git switch -qc next; git add -A; git commit -qm squashed; cowfs rebase w")
    assert repo.sh(STATUS, mount) == repo.sh(STATUS)


def test_a_conflicted_rebase_commits_no_markers_and_can_be_aborted(repo):
    mount = repo.fork()
    repo.sh("sed -i 's/line 3/mine/' a; echo x > x; git add -A; git commit -qm mine; git rm -q gone", mount)
    status = repo.sh(STATUS, mount)
    repo.sh("sed -i 's/line 3/theirs/' a; git commit -qam theirs")
    repo.refused("rebase", "w", code=1)
    assert repo.sh("git log -2 --format=%s; git status --short", mount) == "mine\ntheirs\nUU a\nD  gone\n"
    assert "<<<" not in repo.sh("git log -p", mount)
    repo.sh("cowfs daemon stop; cowfs rebase w --abort")
    assert repo.sh(STATUS, mount) == status


def test_rebase_waits_for_an_unfinished_git_operation(repo):
    mount = repo.fork()
    repo.sh("git bisect start", mount)
    repo.commit({"a": "changed"})
    assert "git bisect" in repo.refused("rebase", "w")
    assert (mount / "a").read_text() == LINES


def test_a_rebase_says_what_it_could_not_preserve_in_a_commit_or_staged(repo):
    mount = repo.fork()
    repo.sh(
        "echo mine > a; git commit -qam mine; echo staged > second; git add second; echo 2 > second", mount
    )
    repo.commit({"a": "theirs\n", "second": "theirs\n"})
    repo.refused("rebase", "w", code=1)
    repo.sh("echo resolved > a; git commit -qam resolved", mount)
    assert "a commit was made" in repo.refused("rebase", "w", "--abort")
    commit, staged = repo.json("rebase", "w", "--continue")["warnings"]
    assert "'mine'" in commit and repo.sh("git log -2 --format=%s", mount) == "resolved\nmine\n"
    assert repo.sh(staged.split("`")[1], mount) == "staged\n"
