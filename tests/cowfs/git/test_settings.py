"""cowfs takes its ignore rules and merge attributes from git's settings."""

import os

import pytest

from tests.support.sandbox import LINES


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


def test_deep_directories_cost_few_processes_and_follow_their_rules(box):
    box.write(
        {"bin/git": f'#!/bin/sh\necho >> {box.path}/calls; PATH={os.environ["PATH"]} exec git "$@"'}, box.path
    )
    box.sh("chmod +x ../bin/git")
    box.commit({".gitignore": "*.o"})
    deep = "d/" * 300
    files = dict.fromkeys([f"{deep}leaf", f"{deep}leaf.o", f"{deep}x/out/a", f"{deep}x/kept.o"], "")
    files[f"{deep}x/.gitignore"] = "out/\n!kept.o"
    box.write(files, box.fork(env={"PATH": f"{box.path}/bin:{os.environ['PATH']}"}))
    assert {path.removeprefix(deep) for path in box.changes()} == {"leaf", "x/.gitignore", "x/kept.o"}
    box.cowfs("publish", "w")
    box.write({f"{deep}more.o": ""})
    assert box.json("status", "w")["behind"] == 0 and (box.path / "calls").read_text().count("\n") < 40
