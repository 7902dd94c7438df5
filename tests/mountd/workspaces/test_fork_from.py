"""`fork --from` a generation or a git revision."""

from tests.support.repositories import DIRTY, STATUS
from tests.support.sandbox import LINES, files_of


def test_an_earlier_generation_stands_on_its_own_commit(repo):
    start, status = repo.cowfs("capture").stdout.strip(), repo.sh(STATUS)
    repo.fork()
    repo.commit({"a": "later"})
    for name, generation in {"one": start, "two": repo.json("rebase", "w")["generation"]}.items():
        assert repo.sh(STATUS, repo.fork(name, "--from", generation)) == status


def test_a_fork_from_a_revision(repo):
    repo.sh(f"{DIRTY}; echo built > out.o")
    status = repo.sh(STATUS)
    mount = repo.fork("w", "--from", "HEAD~")
    assert repo.sh("git status --short; git rev-parse HEAD", mount) == repo.sh("git rev-parse HEAD~")
    assert set(files_of(mount)) == {"a", "dir/b", "other/c", "gone", ".gitignore", "out.o"}
    assert (mount / "a").read_text() == LINES and repo.changes() == {}
    repo.write({"fix": "fix"}, mount)
    assert "--branch" in repo.refused("publish", "w")
    repo.cowfs("publish", "w", "--branch", "fix")
    assert repo.sh("git rev-parse fix~") == repo.sh("git rev-parse HEAD~")
    assert repo.sh(STATUS) == status
    assert repo.sh("git branch --show-current", repo.fork("again", "--from", "fix")) == "fix\n"


def test_a_discarded_workspace_comes_back_with_its_commits(repo):
    repo.sh("echo x > x; git add x; git commit -qm mine", repo.fork())
    repo.fork("w", "--from", repo.json("discard", "w")["generations"]["w"])
    assert [commit["subject"] for commit in repo.json("publish", "w")["commits_left"]] == ["mine"]
