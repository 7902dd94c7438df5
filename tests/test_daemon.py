"""mountd, its providers, and the life of a workspace."""

import fcntl
import os
import signal
import stat
import subprocess
import sys
import time

import psutil
import pytest
from sandbox import BIN, files_of

import cowfs
from cowfs.system.mounting import device_of
from qualification.project import kill, wait_for


def is_mounted(path):
    return device_of(os.fsencode(path)) is not None


def serves(path):
    try:
        os.statvfs(path)
    except OSError:
        return False
    return is_mounted(path)


def test_a_client_killed_while_it_starts_mountd_holds_up_no_other(box):
    box.cowfs("daemon", "start")
    box.cowfs("daemon", "stop")
    command, quiet = [BIN / "cowfs", "daemon", "start"], subprocess.DEVNULL
    with open(box.home / "mountd.lock", "wb") as lock:
        # So that it is slow to start.
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(command, stdout=quiet) as first:
            wait_for(psutil.Process(first.pid).children)
            first.kill()
        second = subprocess.Popen(command, stdout=quiet)
        time.sleep(1)
    with second:
        try:
            assert second.wait(20) == 0
        finally:
            second.kill()
    mountd = ["mountd", str(box.home)]
    assert (
        sum(
            each.info["cmdline"][-2:] == mountd
            for each in psutil.process_iter(["cmdline"])
            if each.info["cmdline"]
        )
        == 1
    )


def test_mountd_starts_on_first_use_and_outlives_its_starter(box):
    assert box.json("daemon", "status")["pid"] is None
    assert not box.home.exists()
    command = f"{BIN}/cowfs fork w; sleep 100"
    with subprocess.Popen(
        command, shell=True, cwd=box.root, stdout=subprocess.PIPE, start_new_session=True
    ) as shell:
        mount = shell.stdout.readline().strip()
        os.killpg(shell.pid, signal.SIGKILL)
    assert serves(mount)
    daemon = box.json("daemon", "status")
    assert [provider["name"] for provider in daemon["providers"]] == ["w"]
    assert psutil.Process(daemon["pid"]).cwd() == "/"
    assert stat.S_IMODE(box.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((box.home / "mountd.sock").stat().st_mode) == 0o600


def test_many_first_commands_share_one_mountd(box):
    box.sh("for n in $(seq 8); do cowfs fork & done; wait")
    assert sorted(agent["name"] for agent in box.json("list")["agents"]) == [
        f"agent-{n}" for n in range(1, 9)
    ]
    assert len(box.json("daemon", "status")["providers"]) == 8


def test_stop_unmounts_and_the_next_command_brings_back(box):
    mount, resting = box.fork(), box.fork("resting")
    (mount / "work").write_text("work")
    box.sh("cowfs unmount resting; cowfs daemon stop")
    assert not is_mounted(mount)
    assert box.cowfs("path", "w").stdout == f"{mount}\n"
    assert (mount / "work").read_text() == "work"
    assert not is_mounted(resting)
    box.cowfs("daemon", "stop")
    assert box.json("-C", mount, "status")["name"] == "w"


def test_a_dead_provider_is_replaced_with_all_that_was_written(box):
    mount = box.fork()
    box.write({"small": "small", "large": os.urandom(1 << 20)}, mount)
    expected = files_of(mount)
    kill(box.provider().pid)
    wait_for(lambda: serves(mount))
    assert files_of(mount) == expected


def test_a_dead_mountd_leaves_mounts_serving(box):
    box.commit({"a": "a"})
    mount = box.fork()
    provider = box.provider().pid
    kill(cowfs.daemon_status().pid)
    (mount / "work").write_text("work")
    box.write({"a": "changed while nobody watched"})
    box.sh("cowfs publish w; cowfs rebase w")
    assert box.provider().pid == provider
    assert files_of(mount) == files_of(box.root)


def test_everything_killed_at_once(box):
    mount = box.fork()
    (mount / "work").write_text("work")
    daemon = cowfs.daemon_status()
    kill(daemon.pid)
    kill(daemon.providers[0].pid)
    assert box.changes() == {"work": "added"}
    assert (mount / "work").read_text() == "work"


def test_a_dead_spare_is_replaced(box):
    box.fork()
    kill(psutil.Process(box.provider().pid).ppid())
    assert serves(box.fork("next"))


def test_unmount_and_mount_elsewhere(box):
    mount = box.fork()
    (mount / "work").write_text("work")
    with open(mount / "work"):
        assert "in use" in box.refused("unmount", "w")
    box.cowfs("unmount", "w")
    assert not mount.exists()
    assert box.json("agents")["agents"][0]["state"] == "unmounted"
    assert box.changes() == {"work": "added"}
    elsewhere = box.path / "else where, really"
    assert box.cowfs("mount", "w", "--at", elsewhere).stdout == f"{elsewhere}\n"
    assert box.json("status", cwd=elsewhere)["name"] == "w"
    assert (elsewhere / "work").read_text() == "work"


def test_an_unmount_from_outside_is_respected(box):
    mount = box.fork()
    (mount / "work").write_text("work")
    box.run(["fusermount3", "-u", mount])
    wait_for(lambda: box.json("agents")["agents"][0]["state"] == "unmounted")
    box.cowfs("publish", "w")
    assert (box.root / "work").read_text() == "work"


def test_discard_takes_the_subtree_and_can_be_taken_back(box):
    box.write({".gitignore": "*.o"})
    parent = box.fork("parent")
    child = box.fork("child", cwd=parent)
    box.write({"work": "work", "out.o": "built"}, parent)
    with open(child / "open", "w"):
        assert "child is in use" in box.refused("discard", "parent")
        assert serves(parent) and serves(child)
    done = box.json("discard", "parent")
    assert box.json("agents")["agents"] == [] and not parent.exists() and not child.exists()
    assert [event["operation"] for event in box.json("log")["events"]] == [done["operation"]] * 2

    again = box.fork("parent", "--from", done["generations"]["parent"])
    assert (again / "out.o").read_text() == "built"
    assert box.changes("parent") == {"work": "added"}
    box.cowfs("discard", "parent", cwd=again)


def test_a_handle_never_reaches_a_later_workspace_of_the_same_name(box):
    root = cowfs.open(box.root)
    with root.fork("w") as first:
        first.discard()
        second = root.fork("w")
    with pytest.raises(cowfs.Refused):
        first.publish()
    assert serves(second.path)


def test_agents_and_log(box):
    box.commit({"a": "a"})
    parent = box.fork("parent")
    box.fork("child", cwd=parent)
    box.write({"b": "b", "c": "c"}, parent)
    box.write({"a": "changed"})
    generation = box.cowfs("capture", "-m", "two files", cwd=parent).stdout.strip()
    rows = [
        (a["name"], a["parent"], a["changes"], a["behind"])
        for a in box.json("-C", parent, "agents")["agents"]
    ]
    assert rows == [("parent", None, 2, 1), ("child", "parent", 0, 2)]
    newest, *_, oldest = box.json("log", "parent")["events"]
    assert (newest["generation"], newest["message"], oldest["kind"]) == (generation, "two files", "fork")


def test_clients_import_nothing_heavy(box):
    script = "import sys, cowfs.cli; cowfs.cli.run(['agents']); print(*sys.modules)"
    modules = box.run([sys.executable, "-c", script]).stdout.split()
    assert "cowfs.cli.agents" in modules
    assert not {"trio", "lmdb", "pyfuse3", "rich", "mountd"}.intersection(modules)
