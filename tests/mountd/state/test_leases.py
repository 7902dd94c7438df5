"""Leases and workspaces end with their owners."""

import subprocess
import sys

import pytest

import cowfs
from qualification.project import kill, wait_for
from tests.support.commands import agent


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


def test_a_workspace_goes_to_the_trash_with_the_program_that_owns_it(box):
    script = "import cowfs, os\nwith cowfs.open().fork() as w: (w.path / 'work').touch(); os._exit(0)"
    box.run([sys.executable, "-c", script])
    wait_for(lambda: not box.json("agents")["agents"])
    cowfs.open(box.root).undo()
    assert box.changes("agent-1") == {"work": "added"}
