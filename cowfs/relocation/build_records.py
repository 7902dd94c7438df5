"""What cargo noted of the parent's path. Left alone, it makes a stale build look fresh."""

import re
from contextlib import suppress
from functools import lru_cache

from cowfs.paths import join
from cowfs.tree.contents import Contents, Lost
from cowfs.tree.entry import Entry, Stored
from cowfs.tree.trees import Trees

_MAX_SIZE = 4 << 20


def _matches(contents: Contents, entry: Entry | None, pattern: bytes) -> bool:
    if entry and entry.is_file and not entry.source_id and entry.size <= _MAX_SIZE:
        with suppress(Lost, PermissionError):
            return re.search(pattern, contents.whole(entry)) is not None
    return False


# Both remember their answer for a tree, so a later fork reads nothing again.


@lru_cache(64)
def stale_fingerprints(
    trees: Trees, contents: Contents, profile: Stored, old: tuple[bytes, ...], target: bytes
) -> list[bytes]:
    """The cargo records in `profile`, such as target/debug, of crates that have an `old` path built in."""
    children, places = trees.load(profile), b"(?:%s)" % b"|".join(map(re.escape, old))
    # Such as env!("CARGO_MANIFEST_DIR"), which cargo does not count among a crate's inputs.
    built_in = rb"# env-dep:CARGO_[\w-]+=" + places
    # A build script that watches sources by their absolute path. cargo itself follows a moved target.
    watched = rb"(?!%s/)%s/" % (re.escape(target), places)
    stale = [
        name.removesuffix(b".d")
        for directory in (b"deps", b"examples")
        for name, entry in trees.children(children.get(directory)).items()
        if name.endswith(b".d") and _matches(contents, entry, built_in)
    ]
    for name, directory in trees.children(children.get(b"build")).items():
        for file, entry in trees.children(directory).items():
            if (file == b"output" or file.endswith(b".d")) and _matches(
                contents, entry, watched if file == b"output" else built_in
            ):
                stale.append(name)
    hashes = {name.rpartition(b"-")[2] for name in stale}
    records = trees.children(children[b".fingerprint"])
    return [join(b".fingerprint", name) for name in records if name.rpartition(b"-")[2] in hashes]
