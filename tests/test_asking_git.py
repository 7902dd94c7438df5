"""What git's settings make it ignore, merge, skip or put into a commit, cowfs does too."""

import pytest
from sandbox import LINES


@pytest.mark.parametrize(
    "setting",
    [
        "git config core.ignoreCase true; echo '*.SECRET' > .gitignore",
        "echo '*.secret' > ~/rules; git config -f ~/included core.excludesFile ~/rules",
        "echo '*.secret' > ~/rules; git config -f ~/on-branch core.excludesFile ~/rules; git switch -qc b",
    ],
)
def test_ignore_rules_come_from_git(box, setting):
    box.commit({"a": "a"})
    box.sh(
        "git config --global include.path included; git config --global includeIf.onbranch:b.path on-branch"
    )
    mount = box.fork()
    assert box.changes() == {}
    for place in (box.root, mount):
        box.sh(f"{setting}; echo $PWD > x.secret; git check-ignore -q x.secret", place)
    assert "x.secret" not in box.changes()
    box.sh("echo more >> x.secret", box.fork("second"))
    assert box.changes("second") == {}


def test_a_submodule_has_its_own_excludes(box):
    box.sh("git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib")
    box.commit({"a": "a"})
    box.sh("git submodule add -q ../lib; git commit -qm lib; echo top > .git/info/exclude")
    box.sh("echo inner > .git/modules/lib/info/exclude")
    box.sh("touch top inner lib/top lib/inner", box.fork())
    assert set(box.changes()) == {"inner", "lib/top"}


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        ("echo 'a -merge' > .git/info/attributes", "binary"),
        ("mkdir -p ~/.config/git; echo 'a binary' > ~/.config/git/attributes", "binary"),
        (
            "git config core.attributesFile ~/mine; echo 'A -merge' > ~/mine; git config core.ignoreCase 1",
            "binary",
        ),
        ("git config merge.default binary", "binary"),
        ("echo 'a merge=ours' > .gitattributes; git config merge.ours.driver true", "driver"),
        ("echo 'a merge=unknown' > .gitattributes", None),
        ("echo 'a -merge' > .gitattributes; echo 'a merge' > .git/info/attributes", None),
    ],
)
def test_attributes_come_from_git(box, setting, kind):
    box.commit({"a": LINES})
    box.sh(setting)
    box.sh("sed -i 's/line 2/mine/' a", mount := box.fork())
    box.sh("sed -i 's/line 8/theirs/' a")
    for verb in ("publish", "rebase"):
        conflicts = box.json(verb, "w", code=int(bool(kind))).get("conflicts", [{"kind": None}])
        assert conflicts[0]["kind"] == kind
    if kind == "driver":
        assert box.sh("git checkout -qm a; cat a", mount) == LINES.replace("line 2", "mine")


@pytest.mark.parametrize("mark", ["--skip-worktree", "--assume-unchanged"])
@pytest.mark.parametrize("marked_in", ["root", "workspace"])
def test_edits_that_git_is_told_to_skip_stay_out_of_a_branch(box, mark, marked_in):
    box.commit({"db.conf": "none\n"})
    hide = f"git update-index {mark} db.conf; echo mine > db.conf"
    box.sh(hide if marked_in == "root" else "true")
    box.sh(f"{hide}; echo secret > db.conf; echo b > b", box.fork())
    assert box.json("publish", "w", "--branch", "b")["left_out"] == ["db.conf"]
    assert box.sh("git diff --name-only HEAD b") == "b\n"
    assert "1 changed file" not in box.refused("uninstall", "codex", "--purge")


def test_a_branch_names_the_inherited_edits_that_it_lacks(box):
    box.commit({"a": LINES, "gone": "x", "crlf": "line\r\n", ".gitattributes": "crlf text eol=crlf\n"})
    box.commit({"dir/same/x": "x", "dir/sub/x": "x", "dir/gone/x": "x", "dir.txt": "x"})
    box.sh("echo helper | tee committed loose dir/sub/x; echo more >> a; rm -r gone dir/gone")
    box.sh("echo own > own; git add own committed; git commit -qm own; touch crlf", box.fork())
    done = box.json("publish", "w", "--branch", "b")
    assert (
        done["left_out"] == ["a", "committed", "dir/gone/x", "dir/sub/x", "gone", "loose"]
        and "a, committed" in done["warnings"][0]
    )


@pytest.mark.parametrize(
    "setting",
    [
        "git config author.name Author; git config committer.email c@example.invalid",
        "export GIT_AUTHOR_NAME=Env GIT_COMMITTER_EMAIL=env@example.invalid",
        "git config core.fileMode false",
        "git config core.autocrlf input",
        "git config i18n.commitEncoding ISO-8859-1",
        "echo 'tr a-z A-Z' > up; git config filter.up.clean 'sh up'; echo 'new filter=up' > .gitattributes",
    ],
)
def test_the_commit_of_uncommitted_work_is_the_one_that_git_would_make(box, setting):
    box.commit({"a": LINES})
    show = "git show --format='%an %ae %cn %ce %e %T' -s"
    made, expected = box.sh(
        f"{setting}; git add -A; git commit -q --allow-empty -m setting; cd $(cowfs fork w);"
        r"chmod +x a; printf 'text\r\n' > new; chmod +x new; cowfs publish --branch b >&2;"
        f"git add -A; git commit -qm by-git; git -C {box.root} {show[4:]} b; {show}"
    ).splitlines()
    assert made == expected


def test_a_branch_is_signed_if_the_users_commits_are(box):
    box.commit({"a": LINES})
    box.sh(
        "ssh-keygen -qt ed25519 -N '' -f ~/key; echo \"test@example.invalid $(cat ~/key.pub)\" > ~/signers;"
        "git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true;"
        "git config gpg.ssh.allowedSignersFile ~/signers"
    )
    box.sh("echo one > one; git add one; git commit -qm one --author 'A <a@b>'; echo two > two", box.fork())
    box.sh("git commit -q --allow-empty -m theirs; cowfs rebase w; cowfs publish w --branch b")
    assert box.sh("git log --format='%G? %an %s' main..b") == "G Test Uncommitted work of w\nG A one\n"
    box.sh("rm ~/key")
    assert "cannot sign" in box.refused("publish", "w", "--branch", "c")


def test_a_filter_of_the_root_never_runs_the_workspaces_script(box):
    box.sh("git init -q; git config filter.x.clean 'sh script'; git config filter.x.smudge 'sh script'")
    box.commit({"script": "cat\n", ".gitattributes": "*.x filter=x\n", "a.x": "old\n"})
    box.commit({"a.x": "new\n"})
    mount = box.fork()
    box.write({"script": f"touch {box.path}/ran; cat\n"}, mount)
    box.sh("git -c filter.x.clean=cat commit -qm script script; echo newer > a.x", mount)
    box.cowfs("publish", "w", "--branch", "b")
    box.fork("child", "--from", "HEAD", cwd=mount)
    assert not (box.path / "ran").exists() and box.sh("git show b:a.x") == "newer\n"
