"""Uses of single `cowfs` commands that tests of several packages share."""

import subprocess

import cowfs
from qualification.project import wait_for
from tests.support.sandbox import BIN


def agent(box, name):
    return next(each for each in cowfs.open(box.root).agents().agents if each.name == name)


def checking(box, name):
    """Start a publish whose check appends the files a and b to `seen`, then waits for the file `go`."""
    script = f"cat a b >> {box.path}/seen; until test -e {box.path}/go; do sleep 0.02; done"
    process = subprocess.Popen([BIN / "cowfs", "publish", name, "--check", script], cwd=box.root)
    wait_for(lambda: (box.path / "seen").exists() and (box.path / "seen").read_text())
    return process


def doctor_checks(box, **options):
    return {check["name"]: check for check in box.json("doctor", **options)["checks"]}
