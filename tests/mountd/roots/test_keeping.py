"""A fork keeps the root's ignored files before it returns."""

import os
import subprocess

from tests.support.sandbox import MEGABYTE, files_of


def test_nothing_that_the_root_does_after_a_fork_reaches_the_workspace(box):
    box.commit({".gitignore": "deps\n"})
    box.write({f"deps/{n % 50}/{n}": os.urandom(n * 20) for n in range(1, 1500)})
    box.write({"deps/large": os.urandom(3 * MEGABYTE)})
    before, mount = files_of(box.root), box.fork()
    os.kill(box.json("daemon", "status")["pid"], 9)
    box.sh("printf x | dd of=deps/large conv=notrunc status=none; rm -r deps/[0-9]*")
    assert files_of(mount) == before and box.json("status", "w")["lost"] == []


def test_a_file_that_is_being_written_during_the_fork_is_kept_too(box):
    box.commit({".gitignore": "out\n"})
    box.write({f"out/{n}": "x" for n in range(2000)})
    with subprocess.Popen("while :; do echo line; done > out/zlog", shell=True, cwd=box.root) as writer:
        forked = box.json("fork", "w")
        writer.kill()
    box.sh("rm out/zlog")
    assert set(box.sh("cat out/zlog", forked["mount"]).split()) == {"line"} and forked["warnings"] == []


def test_past_the_budget_a_fork_says_what_is_not_protected(box):
    box.commit({".gitignore": "out\n", ".cowfs.toml": "keep_budget_mb = 1"})
    box.write({"out/small": "small", "out/large": os.urandom(2 * MEGABYTE)})
    forked = box.json("fork", "w")
    assert "1 ignored files (2 MiB) are not protected" in forked["warnings"][0]
    box.sh("rm -r out")
    assert box.json("status", "w")["lost"] == ["out/large"] and "out/large" in forked["warnings"][0]
