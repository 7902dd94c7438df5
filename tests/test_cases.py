"""Faults that users of worktrees and of other agent filesystems have run into."""

import os

import psutil
import pytest
from inotify_simple import INotify, flags
from sandbox import LINES, drop_kernel_caches, files_of

C_PROJECT = {
    ".gitignore": "*.o\napp\n.env\ngenerated.h\nnode_modules/\n",
    "Makefile": "app: main.o other.o\n\tcc -o app main.o other.o\n",
    "main.c": '#include <stdio.h>\nint other(void);\nint main(void) { printf("%d", other()); }\n',
    "other.c": "int other(void) { return 1; }\n",
}


def test_a_child_builds_and_tests_with_no_install(box):
    box.commit(C_PROJECT | {"other.c": '#include "generated.h"\nint other(void) { return ANSWER; }\n'})
    box.write({".env": "EXPECTED=42", "generated.h": "#define ANSWER 42\n"})
    box.write({"node_modules/check/cli": '#!/bin/sh\n[ "$1" = "$2" ] && echo passed\n'})
    box.sh(
        "chmod +x node_modules/check/cli; mkdir node_modules/.bin; ln -s ../check/cli node_modules/.bin/check"
    )
    mount = box.fork()
    assert box.sh("make -s; . ./.env; node_modules/.bin/check $(./app) $EXPECTED", mount) == "passed\n"
    assert not (box.root / "app").exists()


@pytest.mark.parametrize("git", [True, False])
def test_files_never_read_keep_their_fork_time_bytes(box, git):
    names = [
        f"{kind}/{fate}" for kind in ("clean", "dirty") for fate in ("overwritten", "replaced", "deleted")
    ]
    (box.commit if git else box.write)({name: f"committed {name}" for name in names})
    box.sh("for f in dirty/*; do echo more >> $f; done; cp -r clean untracked")
    expected = files_of(box.root)
    mount = box.fork()
    box.sh("for d in */; do echo X | dd of=$d/overwritten conv=notrunc; echo X > t; mv t $d/replaced; done")
    box.sh("rm */deleted")
    assert files_of(mount) == expected


def test_reinstalling_node_modules_leaves_the_parents_alone(box):
    box.commit({".gitignore": "node_modules/\n"})
    box.write({f"node_modules/p{n}/index.js": "one" for n in range(50)})
    before = files_of(box.root)
    mount = box.fork()
    box.sh("rm -rf node_modules; mkdir -p node_modules/p1; echo two > node_modules/p1/index.js", mount)
    box.sh("cowfs publish w; cowfs discard w")
    assert files_of(box.root) == before


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.parametrize("committed", [True, False])
def test_edits_to_different_lines_both_survive(box, tracked, committed):
    box.commit({"file": LINES} if tracked else {})
    box.write({"file": LINES})
    mount = box.fork()
    box.sh("sed -i 's/line 2/parent/' file" + "; git add -A; git commit -qm edit" * committed)
    box.sh("sed -i 's/line 5/child/' file; cowfs publish", mount)
    assert (box.root / "file").read_text() == LINES.replace("line 2", "parent").replace("line 5", "child")


def test_builds_start_warm_and_notice_what_is_merged(box):
    box.commit(C_PROJECT)
    box.sh("make")
    mount, sibling = box.fork(), box.fork("sibling")
    box.sh("make -q", mount)
    # An old mtime must not travel with the file.
    box.sh("sed -i s/1/2/ other.c; touch -d 2001-01-01 other.c; cowfs publish", mount)
    box.cowfs("rebase", "sibling")
    for place in (box.root, sibling):
        rebuilt = box.sh("make; ./app", place)
        assert "other.c" in rebuilt and "main.c" not in rebuilt and rebuilt.endswith("2")


def test_deleting_20_000_inherited_files_reads_no_content(box):
    box.commit({f"tree/d{n % 100}/f{n}": "x" * 1000 for n in range(20_000)})
    mount = box.fork()
    provider = psutil.Process(box.provider().pid)
    box.sh("mv tree moved; rm -rf moved", mount)
    # Requests are read too; the files are 20 MB.
    assert provider.io_counters().read_chars < 19_000_000
    assert box.provider().requests < 4 * 20_000
    assert len(box.changes()) == 20_000
    assert len(files_of(box.root)) == 20_000


def test_inode_numbers_are_stable_and_hard_links_agree(box):
    box.commit({"file": "one", "a/twin": "twin"})
    box.sh("mkdir b; ln a/twin b/twin")
    mount = box.fork()
    inode = (mount / "file").stat().st_ino
    box.sh("echo -n two > file; ln file a/link; mv file renamed; echo -n s >> a/twin; cowfs capture", mount)
    drop_kernel_caches(mount)
    assert {entry.name: entry.inode() for entry in os.scandir(mount)}["renamed"] == inode
    for _ in range(2):
        assert box.sh("stat -c '%i %h' renamed a/link", mount) == f"{inode} 2\n" * 2
        assert box.sh("cat renamed a/link b/twin", mount) == "twotwotwins"
        box.sh("cowfs unmount w; cowfs mount w")


def test_a_rebase_reaches_the_kernels_caches_and_watchers(box):
    box.commit({"grows": "short"})
    mount = box.fork()
    assert (mount / "grows").read_text() == "short" and not (mount / "appears").exists()
    assert "appears" not in os.listdir(mount)
    with INotify() as watcher:
        watcher.add_watch(mount, flags.CREATE | flags.MOVED_TO | flags.MOVED_FROM | flags.MODIFY)
        box.write({"grows": "very much longer", "appears": "here"})
        box.cowfs("rebase", "w")
        assert (mount / "grows").read_text() == "very much longer"
        assert (mount / "appears").read_text() == "here"
        assert set(os.listdir(mount)) - {".git"} == {"grows", "appears"}
        last = {event.name: event.mask for event in watcher.read(timeout=0)}
    assert last["grows"] == last["appears"] == flags.MOVED_TO


def test_written_data_survives_the_kernel_forgetting_it(box):
    box.commit({"inherited": "old"})
    mount = box.fork()
    box.write({"small": "small", "dir/large": os.urandom(1 << 20), "inherited": "new"}, mount)
    with open(mount / "unlinked", "w+b", buffering=0) as file:
        file.write(b"still here")
        os.unlink(file.name)
        expected = files_of(mount)
        drop_kernel_caches(mount)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = box.provider().requests
        assert files_of(mount) == expected
        assert os.pread(file.fileno(), 100, 0) == b"still here"
    assert box.provider().requests - before > 8
