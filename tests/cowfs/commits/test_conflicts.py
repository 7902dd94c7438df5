"""A rebase's conflicts are git's conflicts, and its commits are merged as its files are."""

import pytest

from tests.support.sandbox import LINES

CONFLICTS = {
    "text": ("echo mine > a", "echo theirs > a"),
    "add/add": ("echo mine > new", "echo theirs > new"),
    "we deleted": ("rm a", "echo theirs >> a"),
    "they deleted": ("echo mine >> a", "rm a"),
    "binary": (r"printf '\0mine' > a", r"printf '\0theirs' > a"),
    "renamed and edited": ("sed -i 's/line 2/mine/' a", "mv a b; sed -i 's/line 2/theirs/' b"),
    "renamed twice": ("mv a b", "mv a c"),
    "symlink": ("ln -s mine link", "ln -s theirs link"),
}
SAVE = "git add -A; git commit -qm saved"


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("kind", CONFLICTS)
def test_the_index_has_the_stages_that_git_would_give(box, kind, committed):
    mine, theirs = CONFLICTS[kind]
    box.commit({"a": LINES, "other": "other\n"})
    box.sh(f"git clone -q . ../plain; cd ../plain; {mine}; {SAVE}")
    mount = box.fork()
    box.sh(f"{mine}; {SAVE}" if committed else mine, mount)
    before = box.sh("git status --porcelain=v2 --branch", mount)
    box.sh(f"{theirs}; {SAVE}; ! git -C ../plain pull -q --no-rebase")
    box.refused("rebase", "w", code=1)
    assert box.sh("git ls-files -u", mount) == box.sh("git -C ../plain ls-files -u") != ""
    box.cowfs("rebase", "w", "--abort")
    assert box.sh("git status --porcelain=v2 --branch", mount) == before


@pytest.mark.parametrize(
    ("resolution", "text", "status"),
    [
        ("git checkout -q --ours a", "mine\n", " M a\n"),
        ("git checkout -q --theirs a; git add a", "theirs\n", "M  a\n"),
        (
            "git -c mergetool.t.cmd='cat $BASE $LOCAL $REMOTE > $MERGED' mergetool -y -t t; rm a.orig",
            "base\nmine\ntheirs\n",
            "M  a\n",
        ),
    ],
)
def test_gits_own_commands_resolve_it(box, resolution, text, status):
    box.commit({"a": "base\n"})
    box.write({"a": "mine\n"}, mount := box.fork())
    box.write({"a": "theirs\n"})
    box.refused("rebase", "w", code=1)
    assert (
        box.sh("git status --short", mount) == "UU a\n" and box.json("status", "w")["git_operation"] is None
    )
    box.sh(resolution, mount)
    assert bool(box.json("status", "w")["conflicts"]) == (status == " M a\n")
    box.cowfs("rebase", "w", "--continue")
    assert (box.sh("git status --short", mount), (mount / "a").read_text()) == (status, text)


def test_the_stages_go_through_the_roots_filters_and_marks_come_back(box):
    box.sh("git init -q; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'")
    box.commit({".gitattributes": "a filter=up\n", "a": "base\n"})
    box.sh("git update-index --assume-unchanged a; echo mine > a", mount := box.fork())
    box.write({"a": "theirs\n"})
    box.refused("rebase", "w", code=1)
    assert (
        box.sh("git show :1:a :2:a :3:a; git checkout -q --ours a; cat a", mount)
        == "BASE\nMINE\nTHEIRS\nmine\n"
    )
    assert box.sh("cowfs rebase --continue; git ls-files -v a", mount) == "h a\n"


@pytest.mark.parametrize(
    ("verb", "command"),
    [
        ("merge", "git merge side"),
        ("rebase", "git rebase side"),
        ("cherry-pick", "git cherry-pick side"),
        ("am", "git format-patch -1 --stdout side | git am -3"),
        ("conflict", "git stash apply"),
    ],
)
def test_status_and_agents_show_what_git_is_in_the_middle_of(box, verb, command):
    box.commit({"a": "base\n"})
    script = (
        "git switch -qc side; echo side > a; git commit -qam side; git switch -q main; echo x > a; git stash"
    )
    box.sh(f"{script}; echo main > a; git commit -qam main; ! {command}", box.fork())
    status = box.json("status", "w")
    assert status["git_operation"] == verb and [each["path"] for each in status["conflicts"]] == ["a"]
    assert f"git {verb}" in box.cowfs("agents").stdout


def test_commits_follow_the_parents_renames_and_attributes(box):
    box.commit(
        {"dir/a": LINES, "dir/b": "b\n" * 9, "news": "start\n", ".gitattributes": "news merge=union\n"}
    )
    mount = box.fork()
    for number in (2, 8):
        box.sh(f"sed -i 's/line {number}/mine/' dir/a; echo {number} | tee -a news dir/new; {SAVE}", mount)
    box.sh(f"git mv dir moved; echo theirs >> news; {SAVE}")
    assert all("renamed" in each for each in box.json("rebase", "w")["warnings"])
    assert box.sh("git status --short", mount) == ""
    assert box.sh("git log -2 --format= --name-only", mount).split() == ["moved/a", "moved/new", "news"] * 2


@pytest.mark.parametrize("driver", ["true", "echo 'a merge=my' > .gitattributes"])
def test_the_markers_that_git_writes_are_no_resolution(box, driver):
    box.sh(driver)
    box.commit({"a": "<<<<<<< on purpose\n" + LINES})
    box.sh("git config merge.my.driver 'git merge-file %A %O %B'")
    mount = box.fork()
    box.sh("sed -i 's/line 5/mine/' a", mount)
    box.sh(f"sed -i 's/line 5/theirs/' a; {SAVE}")
    box.refused("rebase", "w", code=1)
    box.sh("git checkout -m a", mount)
    assert "still conflict markers" in box.refused("rebase", "w", "--continue", code=1)
    box.sh("git checkout --ours a; cowfs rebase --continue", mount)
