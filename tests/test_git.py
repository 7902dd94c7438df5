"""Real git in a mount, on a private repository."""

import os

import psutil
import pytest
from sandbox import LINES, files_of

STATUS = "git status --porcelain=v2 --branch --show-stash"
DIRTY = "echo staged >> a; git add a; echo unstaged >> a; echo more >> dir/b; rm gone; echo new > untracked"


@pytest.fixture
def project(box):
    box.commit({"a": LINES, "dir/b": LINES, "other/c": "c\n", "gone": "x", ".gitignore": "*.o\n"})
    box.commit({"second": "2\n"})
    return box


def test_each_child_has_the_head_of_its_own_fork(project):
    project.sh("git switch -qc unpushed")
    first, head = project.fork("first"), project.sh("git rev-parse HEAD")
    project.commit({"later": "later"})
    second = project.fork("second")
    assert project.sh("git rev-parse HEAD", first) == head
    assert project.sh("git rev-parse HEAD", second) == project.sh("git rev-parse HEAD") != head
    assert project.sh("git branch --show-current", first) == "unpushed\n"


@pytest.mark.parametrize(
    "shape",
    [
        "cp -a . ../it",
        "cp -a . ../it; git -C ../it switch -q --detach",
        "git worktree add -q ../it",
        "git clone -q --depth 1 file://$PWD ../it",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$PWD ../it",
        "git clone -q --shared . ../it",
        "git clone -q . ../it; git -C ../it sparse-checkout set --sparse-index dir",
        "git clone -q . ../it; git -C ../it update-index --split-index",
        "git init -q --object-format=sha256 ../it; cp -r * .gitignore ../it;"
        "cd ../it; git add .; git commit -qm 1",
        "git init -q ../it; cp -r * .gitignore ../it; git -C ../it add .",
    ],
    ids=[
        "plain",
        "detached",
        "linked",
        "shallow",
        "partial",
        "shared",
        "sparse",
        "split",
        "sha256",
        "unborn",
    ],
)
def test_every_shape_of_repository(project, shape):
    project.sh(shape)
    root = project.path / "it"
    project.sh(DIRTY, root)
    status, administration = project.sh(STATUS, root), files_of(project.root / ".git")
    mount = project.fork(cwd=root)
    grandchild = project.fork("grandchild", cwd=mount)
    assert project.sh(STATUS, mount) == project.sh(STATUS, grandchild) == status

    project.sh("echo mine > dir/mine; git add dir/mine; git commit -qm mine dir/mine; git fsck", mount)
    assert project.sh(STATUS, root) == status and files_of(project.root / ".git") == administration
    project.sh("echo theirs > dir/theirs; git add dir/theirs; git commit -qm theirs dir/theirs", root)
    project.sh("cowfs rebase w", root)
    assert project.sh("git log -2 --format=%s", mount) == "mine\ntheirs\n"
    assert project.sh("git status --short", mount) == project.sh("git status --short", root)

    project.sh("echo last > dir/last", mount)
    project.sh("cowfs publish w --branch result; git fsck", root)
    assert project.sh("git diff --name-only HEAD result", root) == "dir/last\ndir/mine\n"


def test_everyday_commands_and_a_push(project):
    project.sh("git init -q --bare ../origin; git remote add origin ../origin; git push -qu origin main")
    mount = project.fork()
    script = """
        git switch -qc topic
        for n in 1 2 3 4; do echo $n > n; git add n; git commit -qm "number $n"; done
        git switch -q main; echo x > x; git add x; git commit -qm x; git rebase -q main topic
        echo wip >> a; git stash -q; git bisect start HEAD main >/dev/null
        git bisect run sh -c '[ $(cat n) -lt 3 ]' >/dev/null; git log -1 --format=%s refs/bisect/bad
        git bisect reset >/dev/null; git stash pop -q; git push -q origin topic; git gc -q
        git fsck --no-dangling
    """
    assert project.sh(script, mount) == "number 3\n"
    assert project.sh("git -C ../origin rev-parse topic") == project.sh("git rev-parse HEAD", mount)
    assert project.sh("git branch --format='%(refname:short)'") == "main\n"


def test_stash_and_config_are_inherited_and_then_private(project):
    project.sh("for n in 1 2; do echo $n >> a; git stash push -qm parent-$n; done")
    project.sh(r"""git config 'odd.sub "section".key' $'a "b"\\ #c\nd'; git config shared.key parent""")
    children = {name: project.fork(name) for name in ("one", "two")}
    for name, mount in children.items():
        project.sh(f"echo x >> a; git stash push -qm {name}; git config shared.key {name}", mount)
    for name, mount in children.items():
        assert project.sh("git stash list --format=%gs; git config shared.key", mount).split() == [
            *("On", "main:", name, "On", "main:", "parent-2", "On", "main:", "parent-1", name)
        ]
        assert project.sh("git config --get-regexp odd", mount) == project.sh("git config --get-regexp odd")
    assert project.sh("git stash list | wc -l; git config shared.key") == "2\nparent\n"


def test_conditional_config_and_hooks_follow(project):
    project.sh(
        "git config -f ~/work user.email work@example.invalid;"
        'git config --global "includeIf.gitdir:$PWD/.path" ~/work'
    )
    project.write({"hook": "#!/bin/sh\necho parent >&2\n"})
    project.sh("chmod +x hook; ln -s ../../hook .git/hooks/pre-commit")
    mount = project.fork()
    said = project.sh(
        "sed -i s/parent/child/ hook; git commit -q --allow-empty -m x 2>&1; git log -1 --format=%ae", mount
    )
    assert said == "child\nwork@example.invalid\n"


def test_cowfs_runs_nothing_that_a_workspace_configured(project):
    mount = project.fork()
    project.write({"trap": f"#!/bin/sh\ntouch {project.path}/ran; cat\n"}, project.path)
    trap = project.path / "trap"
    trap.chmod(0o755)
    project.sh(
        "echo x > new; git add new; git commit -qm new; echo '* filter=x merge=x diff=x' > .gitattributes",
        mount,
    )
    settings = ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "merge.x.driver", "diff.x.textconv")
    project.sh("".join(f"git config {key} {trap};" for key in settings), mount)
    project.sh(
        f"for h in reference-transaction post-checkout post-index-change;"
        f"do cp {trap} $(git rev-parse --git-path hooks)/$h; done",
        mount,
    )
    project.commit({"a": "changed"})
    project.sh(
        "cowfs rebase w; cowfs diff w; cowfs publish w --branch b; cowfs publish w",
        env={"GIT_DIR": "/nowhere"},
    )
    project.fork("child", "--from", "HEAD~2", cwd=mount)
    assert not (project.path / "ran").exists()


@pytest.fixture
def with_submodule(project):
    project.sh("git init -q ../lib; cd ../lib; echo 1 > code; git add .; git commit -qm lib")
    project.sh("git submodule add -q ../lib vendor/lib; git commit -qm submodule")
    return project


def test_a_dirty_submodule_has_a_private_repository_too(with_submodule):
    box = with_submodule
    box.sh("echo dirty >> vendor/lib/code")
    status, modules = box.sh(STATUS), files_of(box.root / ".git/modules")
    mount = box.fork()
    assert box.sh(STATUS, mount) == status
    box.sh(
        "git -C vendor/lib commit -qam inside; git commit -qam bump; git submodule update; git fsck", mount
    )
    assert files_of(box.root / ".git/modules") == modules
    grandchild = box.fork("grandchild", cwd=mount)
    assert box.sh("git status --short; git -C vendor/lib log -1 --format=%s", grandchild) == "inside\n"


def test_a_rebase_follows_submodules_that_move_come_and_go(with_submodule):
    box = with_submodule
    mount = box.fork()
    box.sh("echo 2 > vendor/lib/code; git -C vendor/lib commit -qam two; git submodule add -q ../lib extra")
    box.sh("git commit -qam move; cowfs rebase w")
    assert box.sh("git status --short; git submodule status", mount) == box.sh("git submodule status")
    box.sh("git rm -q vendor/lib; git commit -qm remove; cowfs rebase w")
    assert box.sh("git status --short", mount) == "" and not (mount / "vendor/lib").exists()
    assert box.changes() == {}


def test_a_submodule_that_the_workspace_adds(with_submodule):
    box = with_submodule
    box.sh(f"git submodule add -q {box.path}/lib extra; git commit -qm extra", box.fork())
    box.cowfs("publish", "w", "--branch", "b")
    assert box.sh("git ls-tree b extra").startswith("160000")
    assert "plain files" in box.json("publish", "w")["warnings"][0]
    assert (box.root / "extra/code").read_text() == "1\n"


def test_lfs(project):
    project.sh("git lfs install --skip-repo; git lfs track '*.bin'")
    project.commit({"model.bin": b"\0old"})
    project.commit({"model.bin": b"\0new"})
    mount = project.fork()
    assert project.sh("git status --short", mount) == ""
    project.sh("mv .git/lfs ../lfs")
    assert project.sh("git show HEAD~:model.bin | git lfs smudge", mount) == "\0old"
    assert (project.fork("old", "--from", "HEAD~", cwd=mount) / "model.bin").read_bytes() == b"\0old"
    project.write({"model.bin": b"\0uncommitted"}, mount)
    project.cowfs("publish", "w", "--branch", "b")
    assert project.sh("git show b:model.bin").startswith("version https://git-lfs")
    assert project.sh("git switch -q b; cat model.bin") == "\0uncommitted"


def test_16_forks_commit_the_same_path_at_once(project):
    work = 'cd "$(cowfs fork w$0)"; echo $0 > a; git commit -qam $0; echo $0 $(cat a) $(git show HEAD:a)'
    lines = project.sh(f"seq 16 | xargs -P16 -n1 sh -ec '{work}'").splitlines()
    assert sorted(lines) == sorted(f"{n} {n} {n}" for n in range(1, 17))
    assert project.sh("git status --short") == ""


def test_a_childs_history_outlives_the_parents(project):
    project.sh("git switch -qc doomed")
    project.commit({"only-here": "text"})
    mount = project.fork()
    project.sh("git switch -q main; git branch -qD doomed; git reflog expire --expire=now --all")
    project.sh("git gc -q --prune=now")
    assert (
        project.sh("git fsck --full; git status --short; git show HEAD:only-here; cat only-here", mount)
        == "text" * 2
    )


def test_the_first_status_is_clean_and_reads_no_tracked_file(box):
    box.commit({f"d{n % 5}/f{n}": os.urandom(100_000) for n in range(100)})
    # git itself rereads files from the same second as the index.
    box.sh("sleep 1.1; git status")
    mount = box.fork()
    for _ in range(2):
        provider = psutil.Process(box.provider().pid)
        before = provider.io_counters().read_chars
        assert box.sh("git status --short", mount) == ""
        assert provider.io_counters().read_chars - before < 100_000
        box.sh("cowfs unmount w; cowfs mount w")


def test_a_file_added_by_force_is_published(project):
    mount = project.fork()
    project.sh("echo x | tee wanted.o unwanted.o; cowfs capture; git add -f wanted.o", mount)
    assert project.changes() == {"wanted.o": "added"}
    project.sh("git commit -qm force; echo more >> wanted.o; cowfs publish", mount)
    assert project.sh("cat *.o") == "x\nmore\n"


def test_rebase_moves_head_and_index_and_replays_commits(project):
    mount = project.fork()
    project.sh(
        "git switch -qc mine; sed -i 's/line 9/mine/' a; git commit -qam mine --author 'A <a@b>'", mount
    )
    project.sh("echo staged > staged; git add staged; echo loose >> other/c", mount)
    project.sh(
        "sed -i 's/line 1$/theirs/' a; git rm -q gone; git commit -qam theirs;echo 3 > second; git add second"
    )
    project.cowfs("rebase", "w")
    assert project.sh("git log -2 --format='%an %s %D'", mount) == "A mine HEAD -> mine\nTest theirs main\n"
    assert project.sh("git status --short", mount) == " M other/c\nM  second\nA  staged\n"
    assert project.json("rebase", "w")["operation"] is None


def test_rebase_leaves_unstaged_what_the_workspace_unstaged(box):
    box.commit({"a": "a\n", "b": "b\n", "c": "c\n"})
    box.sh("echo new | tee -a a c new; git add -A")
    mount = box.fork()
    box.sh("git rm -qf new; git restore --staged a", mount)
    for _ in range(2):
        box.sh("echo more >> b; git add b; cowfs rebase w")
        assert box.sh("git status --short", mount) == " M a\nM  b\nM  c\n"


def test_rebase_keeps_the_marks_that_hide_edits_from_git(box):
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


def test_rebase_follows_a_parent_that_commits_what_was_published(project):
    mount = project.fork()
    project.sh("echo work > work; git add work; git commit -qm 'the work'", mount)
    published = project.cowfs("publish", "w")
    assert "left 1 commit behind" in published.stderr and "the work" in published.stderr
    project.sh("git switch -qc next; git add -A; git commit -qm squashed; cowfs rebase w")
    assert project.sh(STATUS, mount) == project.sh(STATUS)


def test_a_conflicted_rebase_commits_no_markers_and_can_be_aborted(project):
    mount = project.fork()
    project.sh(
        "sed -i 's/line 3/mine/' a; echo x > x; git add -A; git commit -qm mine; git rm -q gone", mount
    )
    status = project.sh(STATUS, mount)
    project.sh("sed -i 's/line 3/theirs/' a; git commit -qam theirs")
    project.refused("rebase", "w", code=1)
    assert project.sh("git log -2 --format=%s; git status --short", mount) == "mine\ntheirs\nUU a\nD  gone\n"
    assert "<<<" not in project.sh("git log -p", mount)
    project.sh("cowfs daemon stop; cowfs rebase w --abort")
    assert project.sh(STATUS, mount) == status


def test_rebase_waits_for_an_unfinished_git_operation(project):
    mount = project.fork()
    project.sh("git bisect start", mount)
    project.commit({"a": "changed"})
    assert "git bisect" in project.refused("rebase", "w")
    assert (mount / "a").read_text() == LINES


def test_a_branch_has_own_commits_and_work_without_inherited_edits(project):
    project.sh("sed -i 's/line 1$/inherited/' a; echo inherited > notes; rm gone")
    mount, before = project.fork(), files_of(project.root)
    assert project.json("publish", "w", "--branch", "result")["commit"] is None
    project.sh(
        "git add -A; git commit -qm 'only inherited'; sed -i 's/line 8/own/' a; git commit -qam own", mount
    )
    project.sh("echo loose > loose; ln -s a link; chmod +x second; git rm -q other/c", mount)
    changes = project.changes()
    done = project.json("publish", "w", "--branch", "result")
    assert [commit["subject"] for commit in done["commits"]] == ["own", "Uncommitted work of w"]
    assert project.sh("git show result:a") == LINES.replace("line 8", "own")
    assert project.sh("git diff --name-status HEAD result").split() == [
        "M",
        "a",
        "A",
        "link",
        "A",
        "loose",
        "D",
        "other/c",
        "M",
        "second",
    ]
    assert files_of(project.root) == before and project.changes() == changes

    project.sh("echo again > loose; cowfs publish --branch result", mount)
    assert project.sh("git show result:loose") == "again\n"


def test_a_branch_keeps_commits_exactly_and_overwrites_nothing(project):
    project.sh("git switch -qc taken; git commit -q --allow-empty -m theirs; git switch -q main")
    mount = project.fork()
    head = project.sh("echo x > x; git add x; git commit -qm x; git rev-parse HEAD", mount).strip()
    assert project.json("publish", "w", "--branch", "new")["commit"] == head
    for branch, cause in {
        "taken": "has commits",
        "main": "checked out",
        "a..b": "cannot be",
        "new/x": "cannot",
    }.items():
        assert cause in project.refused("publish", "w", "--branch", branch)
    assert project.sh("git log -1 --format=%s taken") == "theirs\n"


def test_work_on_top_of_inherited_edits_cannot_be_a_branch(project):
    project.sh("sed -i 's/line 3/inherited/' a")
    project.sh("sed -i s/inherited/own/ a", project.fork())
    assert "uncommitted edits to a" in project.refused("publish", "w", "--branch", "b", code=1)
    project.sh("git commit -qam inherited; cowfs rebase w; cowfs publish w --branch b")
    assert project.sh("git show b:a") == LINES.replace("line 3", "own")


@pytest.mark.parametrize("later", ["rm notes", "echo more >> notes", "git merge -q early"])
def test_inherited_edits_stay_out_of_a_branch_after_a_rebase(project, later):
    project.write({"notes": "private\n"})
    mount = project.fork()
    project.sh("echo k > k; git add -A; git commit -qm mine; cowfs publish --branch early", mount)
    project.sh(f"{later}; cowfs rebase w; git commit -q --allow-empty -m theirs; cowfs rebase w")
    project.sh("echo j > j; cowfs publish --branch late", mount)
    assert "notes" not in project.sh("git log --stat late")
    assert project.sh("git log --format=%s", mount).count("mine") == 1
    assert project.sh("git status --short notes", mount) == project.sh("git status --short notes")


def test_work_published_as_files_is_still_the_workspaces_own(project):
    project.sh("sed -i 's/line 1$/inherited/' a")
    mount = project.fork()
    project.sh(
        "for n in 1 2 3; do sed -i 9s/$/$n/ a; echo $n > k; git add -A; git commit -qm $n; done", mount
    )
    for script in ("cowfs publish w", "echo x > x; cowfs rebase w; echo y > x; cowfs rebase w"):
        project.sh(script)
        assert [c["subject"] for c in project.json("publish", "w", "--branch", "b")["commits"]] == list("123")
        assert project.sh("git show b:a") == LINES.replace("line 9", "line 9123")
    project.sh("git add -A; git commit -qm squashed")
    assert project.json("rebase", "w")["warnings"] == []
    project.sh("echo 4 > k; cowfs publish --branch c", mount)
    assert project.sh("git diff --name-only HEAD c") == "k\n"


def test_checking_out_more_or_less_is_no_change(with_submodule):
    box = with_submodule
    box.sh("git sparse-checkout set dir vendor")
    mount = box.fork()
    box.sh("git submodule deinit -q vendor/lib; git sparse-checkout set other vendor", mount)
    assert box.changes() == {}
    assert "sparse" in box.refused("rebase", "w")
    box.sh("echo edited > other/c; cowfs publish --branch b; cowfs publish", mount)
    assert box.sh("git diff --name-status HEAD b; git status --short") == "M\tother/c\n M other/c\n"

    box.sh("git submodule deinit -q vendor/lib; git submodule init -q")
    box.sh("git submodule update -q --init", box.fork("other"))
    assert "vendor/lib" in box.json("publish", "other")["warnings"][0]
    box.sh("git submodule update -q --init")


@pytest.mark.parametrize("command", ["git merge side", "git stash apply"])
def test_gits_own_conflict_markers_are_not_published(project, command):
    script = "git switch -qc side; echo one > a; git commit -qam one; git switch -q main"
    project.sh(
        f"{script}; echo two > a; git stash -q; echo 3 > a; git commit -qam 3; ! {command}", project.fork()
    )
    for words in ([], ["--branch", "b"]):
        assert "git" in project.refused("publish", "w", *words)
    assert (project.root / "a").read_text() == LINES


def test_files_do_not_land_on_another_branch(project):
    project.write({"work": "work"}, project.fork())
    project.sh("git switch -qc release")
    assert "made for main, and its parent is now on release" in project.refused("publish", "w")
    project.sh("cowfs rebase w; git bisect start")
    assert "bisect" in project.refused("publish", "w")
    project.sh("git bisect reset; cowfs publish w; test -e work")


def test_a_rebase_says_what_it_could_not_keep_in_a_commit_or_staged(project):
    mount = project.fork()
    project.sh(
        "echo mine > a; git commit -qam mine; echo staged > second; git add second; echo 2 > second", mount
    )
    project.commit({"a": "theirs\n", "second": "theirs\n"})
    project.refused("rebase", "w", code=1)
    project.sh("echo resolved > a; git commit -qam resolved", mount)
    assert "a commit was made" in project.refused("rebase", "w", "--abort")
    commit, staged = project.json("rebase", "w", "--continue")["warnings"]
    assert "'mine'" in commit and project.sh("git log -2 --format=%s", mount) == "resolved\nmine\n"
    assert project.sh(staged.split("`")[1], mount) == "staged\n"


def test_an_earlier_generation_stands_on_its_own_commit(project):
    start, status = project.cowfs("capture").stdout.strip(), project.sh(STATUS)
    project.fork()
    project.commit({"a": "later"})
    for name, generation in {"one": start, "two": project.json("rebase", "w")["generation"]}.items():
        assert project.sh(STATUS, project.fork(name, "--from", generation)) == status


def test_a_fork_from_a_revision(project):
    project.sh(f"{DIRTY}; echo built > out.o")
    status = project.sh(STATUS)
    mount = project.fork("w", "--from", "HEAD~")
    assert project.sh("git status --short; git rev-parse HEAD", mount) == project.sh("git rev-parse HEAD~")
    assert set(files_of(mount)) == {"a", "dir/b", "other/c", "gone", ".gitignore", "out.o"}
    assert (mount / "a").read_text() == LINES and project.changes() == {}
    project.write({"fix": "fix"}, mount)
    assert "--branch" in project.refused("publish", "w")
    project.cowfs("publish", "w", "--branch", "fix")
    assert project.sh("git rev-parse fix~") == project.sh("git rev-parse HEAD~")
    assert project.sh(STATUS) == status
    assert project.sh("git branch --show-current", project.fork("again", "--from", "fix")) == "fix\n"


def test_a_discarded_workspace_comes_back_with_its_commits(project):
    project.sh("echo x > x; git add x; git commit -qm mine", project.fork())
    project.fork("w", "--from", project.json("discard", "w")["generations"]["w"])
    assert [commit["subject"] for commit in project.json("publish", "w")["commits_left"]] == ["mine"]


def test_a_worktree_inside_the_root_does_not_lead_back_to_it(project):
    project.sh("echo .worktrees >> .gitignore; git worktree add -q .worktrees/side")
    mount = project.fork()
    assert project.sh("git rev-parse --show-toplevel", mount / ".worktrees/side") == f"{mount}\n"
