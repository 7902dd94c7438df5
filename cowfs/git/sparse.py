"""Files that a sparse checkout leaves out."""

import os

from cowfs.git.repository import Repository


def left_out(repository: Repository, index: bytes) -> dict[bytes, bytes]:
    """The blob of each path that `index` marks as not checked out."""
    if not os.path.exists(repository.git_dir + b"/info/sparse-checkout"):
        return {}
    listing = repository.run(
        "ls-files", "-z", "-t", "--stage", env={"GIT_INDEX_FILE": os.fsdecode(index)}, ok=(0, 128)
    )
    rows = (row.split(b"\t", 1) for row in listing.split(b"\0") if row.startswith(b"S "))
    return {path: bytes.fromhex(fields.split()[2].decode()) for fields, path in rows}
