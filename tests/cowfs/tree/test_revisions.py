"""Storing a file as a revision of its earlier version."""

import os
import random

from hypothesis import given
from hypothesis import strategies as st

from cowfs.tree.contents import CHUNK, blob_id
from cowfs.tree.entry import Entry
from tests.support.sandbox import MEGABYTE


def stored(library, data, earlier):
    chunks = (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))
    content, id = library.contents.put("sha1", len(data), chunks, earlier)
    return Entry(0o100644, len(data), 0, 0, 0, 0, 0, 0, 0, content, id)


def test_every_revision_of_a_file_reads_back_whole(library):
    @given(st.lists(st.tuples(st.floats(0, 1.2), st.integers(0, 70_000), st.booleans()), max_size=8))
    def check(edits):
        dice = random.Random(len(edits))
        data, versions = bytearray(dice.randbytes(CHUNK + 300_000)), []
        for fraction, size, cuts in [(0, 0, False), *edits]:
            at = min(int(fraction * len(data)), len(data))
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
