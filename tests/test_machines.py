"""Other people's machines and shells: each works, or is refused at once with the cause."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sandbox import BIN, files_of

import cowfs
from cowfs.client import connection as client
from cowfs.home import Home
from cowfs.hosts.catalogue import HOSTS, edits_for
from cowfs.hosts.edits import Guidance
from cowfs.root import sources, watcher
from cowfs.system import linux


def with_python_patched(box, source):
    box.write({"site/sitecustomize.py": source}, box.path)
    return {"PYTHONPATH": str(box.path / "site")}


def test_small_pipes_and_socket_buffers_and_no_memfd(box):
    env = with_python_patched(
        box,
        """
import fcntl, os, socket
del os.memfd_create
pipe, set_option = os.pipe, socket.socket.setsockopt
def small_pipe():
    fcntl.fcntl((ends := pipe())[0], fcntl.F_SETPIPE_SZ, 4096)
    return ends
def capped(self, level, option, value):
    set_option(self, level, option, 8192 if option == socket.SO_SNDBUF else value)
os.pipe, socket.socket.setsockopt = small_pipe, capped
""",
    )
    box.commit({".gitignore": "*.o"})
    box.write({f"a-rather-long-name-{n}.o": "" for n in range(2000)})
    mount = box.fork(env=env)
    assert len(os.listdir(mount)) == 2002
    with pytest.raises(OSError, match="too long"):
        os.setxattr(mount / ".gitignore", "user.large", bytes(30_000))
    assert box.changes() == {}


@pytest.mark.parametrize(
    "limit", ["ulimit -v 4000000", "ulimit -Sf 1000 -St 5 -Sn 50 -Ss 256", "trap '' CHLD"]
)
def test_mounts_keep_no_limit_of_the_first_shell(user, limit):
    user.sh(f"git init -q; echo a > a; ({limit}; cowfs fork first)")
    assert (
        user.sh("head -c 5M /dev/zero > $(cowfs fork w)/large; cowfs publish w >&2; wc -c < large")
        == "5242880\n"
    )
    limits = Path(f"/proc/{user.json('daemon', 'status')['pid']}/limits").read_text()
    assert [line.split()[-3] for line in limits.splitlines() if "file size" in line or "address" in line][
        ::2
    ] == [
        "unlimited",
        "unlimited",
    ]


def test_a_hard_limit_that_is_too_low_is_refused(user):
    assert "`ulimit -f`" in user.sh("ulimit -f 1000; ! cowfs fork w 2>&1")
    user.fork()


def test_a_failing_command_fails_though_the_caller_ignores_sigchld(box):
    box.write({"new": "new"}, box.fork())
    command, ignore = [BIN / "cowfs", "publish", "w", "--check", "false"], signal.SIG_IGN
    done = subprocess.run(command, cwd=box.root, preexec_fn=lambda: signal.signal(signal.SIGCHLD, ignore))
    assert done.returncode == 1 and files_of(box.root) == {}


def watches(reader):
    return Path(f"/proc/self/fdinfo/{reader.root.watcher.inotify.fileno()}").read_text().count("inotify wd")


@pytest.mark.parametrize(("limit", "most"), [(1000, 81), (100, 50), (50, 0)])
def test_watches_are_left_for_others_and_no_write_is_missed(box, library, monkeypatch, limit, most):
    (box.path / "limit").write_text(str(limit))
    monkeypatch.setattr(watcher, "_LIMITS", [box.path / "limit"])
    box.write({f"d{n}/file": "old" for n in range(40)})
    with library.reader(box.root) as reader:
        for text in ("one", "two", "three"):
            reader.scan()
            reader.scan()
            assert watches(reader) == most
            box.sh(f"for file in */file; do ln $file ../link; printf {text} > ../link; rm ../link; done")
            assert {data for _, data in library.files(reader.scan()).values()} == {text.encode()}


def test_a_large_root_needs_no_watch_for_each_file_where_fanotify_is_allowed(box, library, monkeypatch):
    monkeypatch.setattr(sources, "LARGE", 10)
    box.write({f"d/{n}": "old" for n in range(20)})
    with library.reader(box.root) as reader:
        reader.scan()
        reader.scan()
        assert watches(reader) == (2 if reader.sources.has_events else 22)
        box.sh("ln d/0 ../gone; printf new > ../gone; rm ../gone; ln d/1 ../stays; printf new > ../stays")
        os.link(box.root / "d/2", box.path / "open")
        with open(box.path / "open", "w") as file:
            (box.path / "open").unlink()
            assert library.files(reader.scan()) == files_of(box.root)
            file.write("late")
        box.sh("printf newer > ../stays")
        assert library.files(reader.scan()) == files_of(box.root)


def test_a_fork_has_what_was_written_through_a_link_that_is_gone(box):
    box.commit({f"f{n}": "old" for n in range(600)})
    box.fork("first")
    os.link(box.root / "f0", box.path / "link")
    with open(box.path / "link", "w") as file:
        (box.path / "link").unlink()
        box.fork("second")
        file.write("late")
    box.sh("ln f1 ../link; printf new > ../link; rm ../link")
    assert box.sh("cat f0 f1", box.fork()) == "latenew"


def test_a_symlink_from_the_root_into_a_mount_is_not_followed(box):
    box.commit({"src/a": "one", ".gitignore": "*.o", ".cowfs.toml": "keep_budget_mb = 0"})
    box.write({"src/out.o/a": "built"})
    mount = box.fork()
    box.sh(f"mv src ../old; ln -s {mount}/src src")
    assert box.sh("timeout 10 sh -c 'cat src/a; ls src/out.o'", mount) == "one"


@pytest.mark.parametrize("open_path", [linux.open_without_symlinks, linux._open_name_by_name])
def test_both_ways_of_opening_without_symlinks(box, open_path):
    box.sh("mkdir real; echo text > real/file; ln -s real link")
    with open(open_path(bytes(box.root / "real/file"), os.O_RDONLY)) as file:
        assert file.read() == "text\n"
    with pytest.raises(NotADirectoryError):
        open_path(bytes(box.root / "link/file"), os.O_RDONLY)


def test_a_path_too_long_for_the_root(box):
    box.commit({"a": "a"})
    deep = "for n in $(seq 25); do mkdir $D; cd $D; done; echo x > leaf"
    box.sh(deep, box.fork(), env={"D": "d" * 200})
    for words in ([], ["--branch", "b"]):
        assert "longer than 4,095 bytes" in box.refused("publish", "w", *words)
    box.sh(deep, env={"D": "e" * 200})
    assert len(error := box.refused("fork", "x")) < 600 and "name too long" in error
    box.sh("echo 'eee*' > .gitignore; cowfs fork x; rm -r eee*")


def test_deep_directories_cost_few_processes_and_keep_their_rules(box):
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


def test_a_command_outlives_the_thread_that_started_it(box):
    with cowfs.open(box.root).fork() as workspace:
        with ThreadPoolExecutor() as pool:
            started = pool.submit(workspace.start, ["sleep", "0.5"]).result()
        with started:
            assert started.wait().code == 0


def test_a_request_by_mailbox_keeps_its_deadline(box, monkeypatch):
    def forbid(home):
        raise client._Forbidden

    box.fork()
    os.kill(pid := cowfs.daemon_status().pid, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch, pytest.raises(cowfs.Fault, match="deadline"):
            patch.setattr(client, "_connect", forbid)
            cowfs.open(box.root, timeout=0.1).agents()
    finally:
        os.kill(pid, signal.SIGCONT)


def test_what_install_writes_for_any_host_is_protected(box):
    mount = box.fork()
    edits = [e for host in HOSTS if host != "claude-desktop" for e in edits_for(host, Home.find(), mount)]
    files = {str(edit.path.relative_to(mount)) for edit in edits if not isinstance(edit, Guidance)}
    files |= {".github/hooks/x.json", ".opencode/plugins/x.js", "a.code-workspace"}
    box.write(dict.fromkeys([*files, ".github/workflows/ci.yml"], "{}"), mount)
    box.sh("mkdir sub; ln -s elsewhere sub/.vscode", mount)
    held = {reason.rpartition(" ")[2] for reason in box.json("publish", "w", code=1)["reasons"]}
    assert held == files | {"sub/.vscode"}


def test_the_generations_of_a_run_can_be_forked(box):
    box.sh("echo published > file; cowfs publish; cowfs exec w -- sh -c 'echo after > file'", box.fork())
    (run,) = box.json("runs")["runs"]
    box.cowfs("gc")
    for name, text in {"before": "published\n", "after": "after\n"}.items():
        assert (box.fork(name, "--from", run[name][:12]) / "file").read_text() == text
