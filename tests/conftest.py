import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.library import Library
from tests.support.sandbox import LINES, Sandbox, ordinary_user

settings.register_profile(
    "cowfs",
    derandomize="COWFS_EXAMPLES" not in os.environ,
    max_examples=int(os.environ.get("COWFS_EXAMPLES", 40)),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("cowfs")

# Under nohup or in the background these are ignored, and no shell that a test starts could trap them.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def scratch(monkeypatch):
    """A directory with its own HOME and COWFS_HOME. Not pytest's, which other users cannot enter."""
    path = Path(tempfile.mkdtemp(prefix="cowfs-test-")).resolve()
    (path / "home").mkdir()
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_", "MAKE", "CARGO_", "VIRTUAL_ENV")) or name == "MFLAGS":
            monkeypatch.delenv(name)
    # rustup's cargo cannot find its compiler without it.
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup")))
    monkeypatch.setenv("HOME", str(path / "home"))
    monkeypatch.setenv("COWFS_HOME", str(path / "state"))
    (path / "home/.gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        '[protocol "file"]\nallow = always\n[gc]\nauto = 0\n'
    )
    umask = os.umask(0o022)
    yield path
    os.umask(umask)
    shutil.rmtree(path)


@pytest.fixture
def box(scratch):
    sandbox = Sandbox(scratch)
    yield sandbox
    sandbox.close()


@pytest.fixture
def user(scratch):
    """A sandbox whose commands do not run as root. Reach its mounts only through `sh`."""
    with ordinary_user(scratch) as prefix:
        sandbox = Sandbox(scratch, prefix)
        yield sandbox
        sandbox.close()


@pytest.fixture
def library(scratch):
    parts = Library(scratch / "library")
    yield parts
    parts.close()


@pytest.fixture
def repo(box):
    box.commit({"a": LINES, "dir/b": LINES, "other/c": "c\n", "gone": "x", ".gitignore": "*.o\n"})
    box.commit({"second": "2\n"})
    return box


@pytest.fixture
def with_submodule(repo):
    repo.sh("git init -q ../lib; cd ../lib; echo 1 > code; git add .; git commit -qm lib")
    repo.sh("git submodule add -q ../lib vendor/lib; git commit -qm submodule")
    return repo
