"""The disk that cowfs takes follows the change, with nobody running a command."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sandbox import disk_use, drop_kernel_caches

import cowfs
from cowfs.overlay.needs import hollow_out
from cowfs.tree.contents import CHUNK, blob_id
from cowfs.tree.entry import Entry
from qualification.project import wait_for

MEGABYTE = 1 << 20


def stored(library, data, earlier):
    chunks = (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))
    content, id = library.contents.put("sha1", len(data), chunks, earlier)
    return Entry(0o100644, len(data), 0, 0, 0, 0, 0, 0, 0, content, id)


def test_every_revision_of_a_file_reads_back_whole(library):
    @given(st.lists(st.tuples(st.floats(0, 1.2), st.integers(0, 70_000), st.booleans()), max_size=8))
    def check(edits):
        dice = random.Random(len(edits))
        data, versions = bytearray(dice.randbytes(CHUNK + 300_000)), []
        for place, size, cuts in [(0, 0, False), *edits]:
            at = min(int(place * len(data)), len(data))
            data[at : None if cuts else at + size] = dice.randbytes(size)
            versions.append(
                (bytes(data), stored(library, bytes(data), versions[-1][1] if versions else None))
            )
        for data, entry in versions:
            assert library.contents.whole(entry) == data and entry.source_id == blob_id(
                "sha1", len(data), [data]
            )

    check()


def test_a_log_costs_little_more_than_its_lines_and_stays_in_few_pieces(library):
    data, entry = os.urandom(MEGABYTE), None
    for _ in range(300):
        entry = stored(library, data := data + os.urandom(1000), entry)
    assert sum(library.store.sizes().values()) < MEGABYTE + 10 * 300_000 and len(entry.content.extents) < 10


def test_hollowing_a_file_out_keeps_what_is_needed(scratch):
    data, freed = os.urandom(MEGABYTE), []

    @given(st.sets(st.tuples(st.integers(0, MEGABYTE), st.integers(1, 20_000)), max_size=8))
    def check(stretches):
        (path := scratch / "file").write_bytes(data)
        freed.append(hollow_out(str(path), {(start, start + size) for start, size in stretches}))
        after = path.read_bytes()
        assert all(after[start : start + size] == data[start : start + size] for start, size in stretches)
        assert len(after) == MEGABYTE and path.stat().st_blocks * 512 < MEGABYTE // 2

    check()


@pytest.mark.parametrize("grows_in", ["root", "workspace"])
def test_a_growing_log_is_not_stored_again_at_each_look(box, grows_in):
    box.commit({"a": "a"})
    box.write({"server.log": os.urandom(8 * MEGABYTE)})
    root = cowfs.open(box.root)
    workspace, before = root.fork(), disk_use(box.home)
    log = (box.root if grows_in == "root" else workspace.path) / "server.log"
    for number in range(15):
        with open(log, "a") as file:
            print(number, file=file)
        workspace.rebase()
    assert disk_use(box.home) - before < 2 * MEGABYTE
    cowfs.gc(now=True)
    workspace.publish()
    drop_kernel_caches(workspace.path)
    assert (workspace.path / "server.log").read_bytes() == (box.root / "server.log").read_bytes()
    assert (box.root / "server.log").read_bytes().endswith(b"13\n14\n")


@pytest.mark.parametrize("name", ["state.o", "source"])
def test_rewriting_a_small_file_does_not_fill_the_disk(box, name):
    box.write({".gitignore": "*.o"})
    mount, early = box.fork(), os.urandom(10_000)
    box.write({"early.o": early, "open.o": early}, mount)
    with open(mount / "open.o", "rb") as without_a_name:
        (mount / "open.o").unlink()
        for _ in range(2000):
            (mount / name).write_bytes(data := os.urandom(50_000))
        wait_for(lambda: disk_use(box.home) < 20 * MEGABYTE)
        drop_kernel_caches(mount)
        os.posix_fadvise(without_a_name.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert without_a_name.read() == early
    box.sh("cowfs capture w; cowfs gc --now; cowfs daemon stop; cowfs daemon start")
    assert disk_use(box.home) < 2 * MEGABYTE
    assert [(mount / each).read_bytes() for each in ("early.o", name)] == [early, data]


def test_builds_that_were_replaced_leave_the_history_by_themselves(box):
    box.write({".gitignore": "*.o"})
    workspace = cowfs.open(box.root).fork()
    box.write({"asked.o": (asked_for := os.urandom(MEGABYTE))}, workspace.path)
    generation, operations = workspace.capture(), []
    for number in range(10):
        box.write(
            {"built.o": os.urandom(10 * MEGABYTE), "asked.o": "later", "source": str(number)}, workspace.path
        )
        box.write({f"theirs{number}": ""})
        operations.append(workspace.rebase().operation)
        workspace.run(["true"])
    wait_for(lambda: disk_use(box.home) < 35 * MEGABYTE)
    workspace.undo(operations[2])
    assert not (workspace.path / "theirs2").exists() and (workspace.path / "built.o").exists()
    old = cowfs.open(box.root).fork(source=workspace.runs()[2].before)
    assert (old.path / "source").read_text() == "2" and not (old.path / "built.o").exists()
    assert "ignored files" in old.forked.warnings[0]
    assert (workspace.fork(source=generation).path / "asked.o").read_bytes() == asked_for


def test_gc_frees_the_overwritten_parts_of_an_ignored_file(box):
    box.write({".gitignore": "*.db"})
    mount, data = box.fork(), bytearray(os.urandom(8 * MEGABYTE))
    box.write({"a.db": bytes(data)}, mount)
    for number in range(1, 5):
        box.changes()
        with open(mount / "a.db", "r+b") as file:
            file.seek(number * 4096)
            data[number * 4096 :] = os.urandom(len(data) - number * 4096)
            file.write(data[number * 4096 :])
    box.cowfs("gc", "--now")
    drop_kernel_caches(mount)
    assert disk_use(box.home) < 10 * MEGABYTE and (mount / "a.db").read_bytes() == data
