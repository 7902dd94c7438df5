"""Three-way merge of git trees, for replaying commits and merging indexes."""

from collections.abc import Collection
from contextlib import suppress

from cowfs.git.objects import Blob, Objects
from cowfs.git.program import GitFailed
from cowfs.merge.text import MAX_TEXT, is_binary, merge_text
from cowfs.paths import ancestors


def merge_git_trees(
    objects: Objects, base: bytes, ours: bytes, theirs: bytes, skip: Collection[bytes] = ()
) -> tuple[bytes, list[bytes]]:
    """The merged tree, and the paths in conflict. Those stay as in `ours`, with no markers."""
    if base == ours and not skip:
        return theirs, []
    our_changes = objects.diff(base, ours)
    our_files = {path for path, (_, blob) in our_changes.items() if blob}
    our_directories = {directory for path in our_files for directory in ancestors(path)}
    edits, conflicts = {}, []
    for path, (old, new) in objects.diff(base, theirs).items():
        mine = our_changes[path][1] if path in our_changes else old
        if mine == new or path in skip:
            continue
        if new and (path in our_directories or not our_files.isdisjoint(ancestors(path))):
            conflicts.append(path)
        elif mine == old:
            edits[path] = new
        elif old and mine and new and (merged := _merge_blobs(objects, old, mine, new)):
            edits[path] = merged
        else:
            conflicts.append(path)
    return objects.edit(ours, edits), conflicts


def _merge_blobs(objects: Objects, base: Blob, ours: Blob, theirs: Blob) -> Blob | None:
    if not all(side.mode.startswith(b"100") for side in (base, ours, theirs)):
        return None
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if len({base.id, ours.id, theirs.id}) < 3:
        return Blob(mode, theirs.id if ours.id == base.id else ours.id)
    # A partial clone may lack a blob.
    with suppress(GitFailed):
        texts = [objects.run("cat-file", "blob", side.id) for side in (base, ours, theirs)]
        if not any(is_binary(text) or len(text) > MAX_TEXT for text in texts):
            data, clean = merge_text(texts[0], texts[1], texts[2], ("ours", "theirs"))
            return Blob(mode, objects.put("blob", data)) if clean else None
    return None
