"""A scan that looks only at what the watcher saw must agree with the disk and with git."""

import errno
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from sandbox import files_of

from cowfs.root import files

paths = st.sampled_from(["a", "b.o", "d", "d/a", "d/b.o", "d/e", "d/e/f", "build", "build/x", ":odd"])
rules = st.sampled_from(["", "*.o", "build/", "d/", "/a\r\n", "*\n!*/\n!a\n!.gitignore", "e/\n!b.o"])
steps = st.one_of(
    st.builds("mkdir -p $(dirname {0}); echo {1} > {0}".format, paths, st.integers(0, 9)),
    st.builds("echo more >> {}".format, paths),
    st.builds("rm -r {}".format, paths),
    st.builds("mv -T {} {}".format, paths, paths),
    st.builds("ln -T {} {}".format, paths, paths),
    st.builds("ln -sT /nowhere/at/all {}".format, paths),
    st.builds("chmod +x {}".format, paths),
    st.builds(
        "printf '{}' > {}".format, rules, st.sampled_from([".gitignore", "d/.gitignore", ".git/info/exclude"])
    ),
    st.builds("git add -f ./{}".format, paths),
    st.builds("git rm -rf --cached ./{}".format, paths),
    st.just("git add -A; git commit -m change"),
    st.just("git stash -u"),
)


def test_incremental_scans_follow_the_disk(scratch, library):
    @given(st.lists(st.lists(steps, min_size=1, max_size=5), min_size=3, max_size=8))
    def check(rounds):
        root = Path(tempfile.mkdtemp(dir=scratch))
        subprocess.run(
            "git init -q; mkdir -p d/e build; echo 1 | tee a d/b.o d/e/f build/x", shell=True, cwd=root
        )
        with library.reader(root) as reader:
            for commands in rounds:
                subprocess.run(["sh", "-c", "\n".join(commands)], cwd=root, capture_output=True)
                tree = reader.scan()
                on_disk = files_of(root)
                assert library.files(tree) == on_disk
                listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=root)
                assert set(library.files(tree, source_only=True)) == set(listed.decode().split("\0")) & set(
                    on_disk
                )
                assert tree.source_id == library.scan(root).source_id
        shutil.rmtree(root)

    check()


def test_a_later_scan_neither_walks_nor_hashes_again(box, library, monkeypatch):
    box.write({f"d{n}/f": str(n) for n in range(200)} | {".gitignore": "*.o"})
    with library.reader(box.root) as reader:
        reader.scan()
        box.write({"d7/f": "changed"})
        listed, stored = [], []
        looked_at, lstat = [], os.lstat
        monkeypatch.setattr(os, "lstat", lambda path, **k: looked_at.append(path) or lstat(path, **k))
        listdir, store_file = os.listdir, files.store_file
        monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
        monkeypatch.setattr(files, "store_file", lambda *a, **k: stored.append(a[2]) or store_file(*a, **k))
        assert library.files(reader.scan())["d7/f"][1] == b"changed"
        assert [path for path in listed if path != "/proc"] == []
        # The files changed last, and their directories.
        assert len(looked_at) < 150

        reader.root.watcher.lose_track()
        reader.scan()
        assert len(listed) > 200
        assert stored == [os.fsencode(box.root / "d7/f")]


def test_an_overflow_means_a_walk(box, library):
    box.write({"d/file": "old", "x": "", "y": ""})
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with library.reader(box.root) as reader:
        reader.scan()
        for n in range(limit + 10):
            os.utime(box.root / "xy"[n % 2])
        box.write({"d/new": "new"})
        assert library.files(reader.scan()) == files_of(box.root)


def test_the_watch_limit_means_a_walk(box, library, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "no watches left")

    box.write({"d/file": "old"})
    with library.reader(box.root) as reader:
        monkeypatch.setattr(reader.root.watcher.inotify, "add_watch", refuse)
        for name in ("d/one", "d/two"):
            reader.scan()
            box.write({name: "new"})
            assert library.files(reader.scan()) == files_of(box.root)


def test_a_nested_repository_has_its_own_rules(box, library):
    box.commit({".gitignore": "*.log\n"})
    box.write({"sub/.gitignore": "*.o\n", "sub/a.log": "", "sub/a.o": "", "sub/forced.o": "x"})
    box.sh("git init -q; git add -f forced.o", box.root / "sub")
    tree = library.scan(box.root)
    assert set(library.files(tree, source_only=True)) == {
        ".gitignore",
        "sub/.gitignore",
        "sub/a.log",
        "sub/forced.o",
    }
    assert library.trees.find(tree, b"sub/.git") is None
