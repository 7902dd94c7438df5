"""Leases, followers, authority, depth, and what `agents` foresees."""

import os
import re
import subprocess
import sys
import threading
import time

import pytest
from sandbox import LINES, files_of

import cowfs
from qualification.project import kill, wait_for


def agent(box, name):
    return next(each for each in cowfs.open(box.root).agents().agents if each.name == name)


def test_a_lease_ends_with_its_owner_or_its_timeout_and_outlives_mountd(box):
    mount = box.fork()
    box.fork("child", cwd=mount)
    script = "import cowfs\nwith cowfs.open().workspace('child').lease('a call'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=box.root, **pipes) as owner:
        owner.stdout.readline()
        kill(cowfs.daemon_status().pid)
        assert "child is in use: a call" in box.refused("discard", "w") and agent(box, "child").busy
        kill(owner.pid)
        assert not agent(box, "child").busy
    workspace = cowfs.open(box.root).workspace("w")
    with workspace.lease(timeout=0.5):
        with pytest.raises(cowfs.Refused, match="lease"):
            workspace.publish()
        wait_for(lambda: not agent(box, "w").busy)
    box.sh("cowfs exec w -- sh -c 'echo x > new; cowfs publish'; test -e new; cowfs discard w")


def test_a_workspace_goes_to_the_trash_with_the_program_that_holds_it(box):
    script = "import cowfs, os\nwith cowfs.open().fork() as w: (w.path / 'work').touch(); os._exit(0)"
    box.run([sys.executable, "-c", script])
    wait_for(lambda: not box.json("agents")["agents"])
    cowfs.open(box.root).undo()
    assert box.changes("agent-1") == {"work": "added"}


def test_followers_rebase_down_the_tree(box):
    box.commit({"text": LINES})
    upper = box.fork("upper", "--follow")
    lower, still = box.fork("lower", "--follow", cwd=upper), box.fork("still")
    box.sh("echo x > published; cowfs publish", still)
    wait_for((lower / "published").exists)
    box.sh("cowfs daemon stop; cowfs daemon start")
    box.commit({"committed": "x"})
    wait_for(lambda: box.sh("git rev-parse HEAD; git status --short", lower) == box.sh("git rev-parse HEAD"))
    box.write({"edited": "x"}, upper)
    wait_for((lower / "edited").exists)
    assert not (still / "committed").exists()
    assert cowfs.open(box.root).undo().kind == "publish"
    wait_for(lambda: not (lower / "published").exists())


def test_a_follower_waits_while_busy_and_stays_rather_than_conflict(box):
    box.commit({"text": LINES})
    mount = box.fork("w", "--follow")
    with cowfs.open(box.root).workspace("w").lease("a call"):
        box.write({"first": "x"})
        wait_for(lambda: "lease" in (agent(box, "w").stays or ""))
        assert not (mount / "first").exists()
    wait_for((mount / "first").exists)
    box.sh("sed -i 's/line 2/child/' text", mount)
    before = files_of(mount)
    box.sh("sed -i 's/line 2/parent/' text; touch second")
    wait_for(lambda: "would conflict: text" in box.cowfs("status", "w").stdout)
    assert files_of(mount) == before and agent(box, "w").state == "mounted"
    box.write({"text": LINES}, mount)
    wait_for((mount / "second").exists)
    box.sh("git checkout -qb elsewhere; touch third")
    wait_for(lambda: "now on elsewhere" in (agent(box, "w").stays or ""))
    assert not (mount / "third").exists()


def test_agents_draws_the_tree_and_foresees_conflicts(box):
    box.commit({"text": LINES, "other": "old\n"})
    work = {
        "a": "sed -i 's/line 2/a/' text",
        "b": "sed -i 's/line 2/b/' text",
        "c": "sed -i 's/line 8/c/' text; touch new",
        "d": "mkdir new; touch new/file; echo d > other",
    }
    for name, script in work.items():
        box.sh(script, box.fork(name))
    box.sh("cd $(cowfs path a); cowfs fork inner; cd -; echo parent > other")
    assert re.sub(
        r" +[\d.]+ KiB$|  (DISK|[\d.]+ KiB) *(?=  )", "", box.sh("cowfs agents"), flags=re.M
    ).splitlines() == [
        "NAME         STATE    CHANGES  BEHIND  CONFLICTS WITH",
        str(box.root),
        "├─ a         mounted  1        1       b",
        "│  └─ inner  mounted  0        0",
        "├─ b         mounted  1        1       a",
        "├─ c         mounted  2        1       d",
        "└─ d         mounted  2        1       its parent, c",
    ]
    box.sh("cowfs publish a; cd $(cowfs path d); rm -r new")
    assert (agent(box, "b").conflicts_with_parent, agent(box, "c").conflicts_with) == (True, [])


def test_a_confined_command_is_known_by_its_socket(box):
    box.commit({"text": LINES})
    mount = box.fork()
    box.write({"secret": "x"}, box.fork("sibling"))
    box.write({"work": "x"}, box.fork("child", cwd=mount))
    theirs = box.json("capture", "sibling")["generation"]
    script = f"""
        cowfs publish child; cowfs discard child; cowfs capture; cowfs rebase; cowfs diff --name-status >&2
        for words in publish '-C {box.root} publish w' 'discard w' 'diff sibling' 'diff --against sibling' \
            'restore w {theirs}' 'fork --from {theirs}' 'fork --at /var/tmp/at' 'fork --root /usr' \
            'daemon stop' 'exec w -- true' gc 'unmount w' 'git gc'
        do cowfs $words 2>&1 | grep -Eq 'sandbox|direct parent' || echo "allowed: $words" >&2; done
        ! cowfs agents | grep sibling"""
    result = box.cowfs("exec", "w", "--confine", "--", "sh", "-ec", script)
    assert result.stderr.endswith("A\twork\n")
    assert "allowed" not in result.stderr and sorted(os.listdir(box.root)) == [".git", "text"]


def test_work_goes_up_from_the_greatest_depth(box):
    line = [cowfs.open(box.root)]
    for _ in range(100):
        line.append(line[-1].fork())
    with pytest.raises(cowfs.Refused, match="100 deep"):
        line[-1].fork()
    (line[-1].path / "deep").write_text("work")
    assert "[100] └─ agent-100" in box.sh("cowfs agents")
    for workspace in reversed(line[1:]):
        workspace.publish()
    assert (box.root / "deep").read_text() == "work"
    assert len(line[1].discard().generations) == 100 and cowfs.daemon_status().providers == []


def test_16_a_rebase_beside_uncaptured_edits_and_an_open_writer(box):
    box.commit({"text": LINES, "log": ""})
    mount = box.fork()
    box.sh("echo parent >> text; echo x > new")
    box.sh("sed -i 's/line 2/child/' text", mount)
    with open(mount / "log", "ab", buffering=0) as writer:
        writer.write(b"before ")
        before, operation = files_of(mount), box.json("rebase", "w")["operation"]
        writer.write(b"after")
    assert box.sh("cat text log", mount) == LINES.replace("line 2", "child") + "parent\nbefore after"
    box.cowfs("undo", operation)
    assert files_of(mount) == before | {"log": (0o100644, b"before after")}


def test_24_rebases_during_reads_creates_and_renames(box):
    box.write({"dir/moving": "start."})
    workspace, done, seen = cowfs.open(box.root).fork(), threading.Event(), set()
    directory = workspace.path / "dir"

    def churn():
        while not done.is_set():
            seen.add((directory / "moving").read_text())
            (directory / "scratch").write_text("x")
            os.rename(directory / "scratch", directory / "renamed")
            os.listdir(directory)
            time.sleep(0.001)
        seen.add("ended.")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for number in range(200):
            box.write({"dir/moving": f"{number}."})
            workspace.rebase()
            assert (directory / "moving").read_text() == f"{number}."
    finally:
        done.set()
        thread.join()
    assert "ended." in seen and len(seen) > 20 and all(text.endswith(".") for text in seen)
