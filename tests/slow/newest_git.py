"""What only git 2.54 and newer can do. `make test-newest` runs this file with such a git."""

from tests.support.sandbox import LINES


def test_no_hook_that_is_named_in_config_runs(box):
    box.commit({"a": LINES})
    box.commit({"second": "2"})
    mount, ran = box.fork(), box.path / "ran"
    box.sh("echo mine > a; git commit -qam mine", mount)
    box.commit({"a": "theirs\n"})
    hooks = "".join(
        f"git config --add hook.trap.event {event};"
        for event in ("reference-transaction", "post-checkout", "post-index-change", "pre-auto-gc")
    )
    for place in (box.root, mount):
        box.sh(f"{hooks} git config hook.trap.command 'touch {ran}; true'", place)
    box.refused("rebase", "w", code=1)
    generation = box.json("log", "w")["events"][0]["generation"]
    box.sh(
        "cowfs rebase w --abort; ! cowfs rebase w; echo both > $(cowfs path w)/a; cowfs rebase w --continue"
    )
    box.sh(f"cowfs publish w --branch b; cowfs publish w; cowfs fork old --from {generation}")
    box.fork("child", "--from", "HEAD~2", cwd=mount)
    assert not ran.exists()
    box.sh("git branch proof", mount)
    assert ran.exists()


def test_a_root_with_reftable(box):
    box.sh("git init -q --ref-format=reftable; echo base > a; git add a; git commit -qm base")
    box.sh("git switch -qc side; echo side > a; git commit -qam side; git switch -q main")
    box.sh("echo main > a; git commit -qam main")
    box.write({"new": "new"}, box.fork())
    box.sh("! git cherry-pick side")
    assert "cherry-pick" in box.refused("publish", "w")
    assert box.sh("git rev-parse CHERRY_PICK_HEAD", box.fork("v")) == box.sh("git rev-parse side")
    box.sh("git cherry-pick --abort; cowfs publish w --branch b")
    assert box.sh("git show b:new") == "new"


def test_a_workspace_that_has_moved_to_reftable(box):
    box.commit({"a": "base\n"})
    mount = box.fork()
    box.sh("git refs migrate --ref-format=reftable; git commit -q --allow-empty -m mine", mount)
    assert box.json("status", "w")["git_work"][0]["commits"] == 1
    box.commit({"b": "theirs\n"})
    box.cowfs("rebase", "w")
    assert box.sh("git log --format=%s; git status --short", mount) == "mine\nchange\nchange\n"
