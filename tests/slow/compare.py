"""`make compare` checks that a plain mount gives the checkout's results, in each shape of project.

A shape is a file in shapes/. Its `setup` makes a project, its `build` builds and tests it, and its `edit`
changes it. Its `changes` names the files that a publish of that edit must list. Only exit codes and standard
output are compared, so a shape sends timings and progress to standard error.
"""

import os
import shutil
import time
from pathlib import Path
from stat import S_ISREG

import pytest

from qualification.project import walk
from tests.support.sandbox import BIN

SHAPES = Path(__file__).with_name("shapes")
TOOLS = BIN.parent / "compare"
REAL_HOME = Path.home()
# These files tell package managers where their registries are.
REGISTRIES = (
    ".npmrc",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".condarc",
    ".cargo/config.toml",
    ".config/go/env",
    ".m2/settings.xml",
)


@pytest.fixture
def call(box, shape, monkeypatch):
    """Yield a function that runs commands with the shape's definitions. The shape's `stop` runs last."""
    for name in REGISTRIES:
        if (REAL_HOME / name).exists():
            (copy := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REAL_HOME / name, copy)
    for name in ("CI", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    programs = [TOOLS / "python/bin", TOOLS / "node/node_modules/.bin", TOOLS / "conda/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, programs), os.environ["PATH"]]))
    env = {"TOOLS": str(TOOLS), "SHAPES": str(SHAPES), "SCRATCH": str(box.path)}

    def call(commands, cwd=None, code=0):
        script = f'. "$SHAPES/common.bash"; . "$SHAPES/{shape}.sh"; {commands}'
        return box.run([*box.shell, script], cwd, code, env=env)

    yield call
    call("stop")


def record(tops):
    """Return the mode and the bytes of everything at or below `tops`."""
    found = {str(top): top.read_bytes() for top in tops if top.is_file()}
    for top in filter(Path.is_dir, tops):
        found |= {name: (mode, data) for name, (mode, _, data) in walk(top, prefix=f"{top}/")}
    return found


def result(done, top):
    """Return an exit code and output. Only `top` is masked, so a mount that names the checkout differs."""
    return done.returncode, done.stdout.replace(str(top), "<top>")


def written(top, since):
    """Count the files that were written since a time. A warm build writes no more than the checkout's."""
    return sum(S_ISREG(mode) and mtime > since for _, (mode, mtime, _) in walk(top, skip=".git"))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("shape", sorted(path.stem for path in SHAPES.glob("*.sh")))
def test_shape(box, call, shape):
    call("git init -q; setup; save")
    before = result(call("build"), box.root)
    # What a shape keeps beside the checkout must not change either.
    watched = [path for path in box.path.iterdir() if path not in (Path.home(), box.home)]
    recorded = record(watched)

    mount = box.fork()
    started = time.time_ns()
    in_mount = call("edit; build", mount, code=None)
    mount_wrote = written(mount, started)
    after = record(watched)
    damaged = sorted(name for name in recorded | after if recorded.get(name) != after.get(name))
    print(in_mount.stdout, in_mount.stderr, sep="\n")
    assert not damaged, "the workspace changed the checkout"
    published = box.json("publish", "w", "--dry-run")["changes"]

    started = time.time_ns()
    wanted = result(call("edit; build"), box.root)
    print(f"files written: {mount_wrote} in the mount, {written(box.root, started)} in the checkout")
    assert wanted != before, "the shape's edit makes no difference"
    assert result(in_mount, mount) == wanted
    assert {change["path"] for change in published} == set(call('echo "$changes"').stdout.split())
