"""The collectors that delete files in the state directory."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress

from cowfs.fuse.liveness import LOCK_FILE
from cowfs.git.repacking import repack
from cowfs.overlay.journal import SYNCED_FILE, segment_of
from cowfs.overlay.needs import Needs, hollow_out
from cowfs.paths import within
from cowfs.protocol.results import Collected
from cowfs.system import mounting
from cowfs.system.linux import disk_use, mounts
from mountd.context import Context
from mountd.records import Workspace

_OWN = frozenset(("git", "door", "provider.sock", LOCK_FILE, SYNCED_FILE))
_MAX_LOG = 8 << 20


def remove(name: str, paths: Iterable[str], *, dry_run: bool) -> Collected:
    count = size = 0
    for path in paths:
        count, size = count + 1, size + disk_use(path, own_only=True)
        with suppress(FileNotFoundError):
            if not dry_run:
                (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
    return Collected(name, count, size)


def scratch_files(ctx: Context) -> list[str]:
    """List them before asking what is needed: one that is made later is then not among them."""
    top = ctx.home.workspaces
    return [f"{id}/{name}" for id in os.listdir(top) for name in os.listdir(f"{top}/{id}")]


def free_scratch(
    ctx: Context,
    files: list[str],
    workspaces: list[Workspace],
    roots: Collection[str],
    needs: Needs,
    dry_run: bool,
) -> Collected:
    """Of a workspace that is gone, only what its descendants and their generations still read stays."""
    segments, unneeded, freed = {each.id: each.segment for each in workspaces}, [], list[int]()
    for file in files:
        id, _, name = file.partition("/")
        segment, path = segment_of(name), f"{ctx.home.workspaces}/{file}"
        if id in roots or (
            id in segments and (name in _OWN or (segment is not None and segment >= segments[id]))
        ):
            continue
        if file not in needs:
            unneeded.append(path)
        elif not os.path.isdir(path) and name not in _OWN:
            freed += filter(None, [hollow_out(path, needs[file], dry_run=dry_run)])
    removed = remove("scratch files", unneeded, dry_run=dry_run)
    return Collected(removed.name, removed.count + len(freed), removed.bytes + sum(freed))


def remove_empty_directories(top: str, besides: Collection[str]) -> None:
    for name in os.listdir(top):
        with suppress(OSError):
            if name not in besides:
                os.rmdir(f"{top}/{name}")


def run_logs(ctx: Context, runs: Collection[str], *, dry_run: bool) -> Collected:
    names = [name for name in os.listdir(ctx.home.runs) if name.partition(".")[0] not in runs]
    return remove("run logs", map(ctx.home.run, names), dry_run=dry_run)


def unneeded_pools(ctx: Context, roots: Collection[str], *, dry_run: bool) -> Collected:
    present = os.listdir(ctx.home.pools("")) if os.path.isdir(ctx.home.pools("")) else []
    return remove("git pools", [ctx.home.pools(id) for id in present if id not in roots], dry_run=dry_run)


def repack_pools(ctx: Context, roots: Collection[str], *, dry_run: bool) -> Collected:
    count = size = 0
    for root in (r for r in ctx.lineage.roots() if r.id in roots and os.path.isdir(ctx.home.pools(r.id))):
        sources = [repository.objects for repository in ctx.roots.repositories(root).values()]
        for algorithm in os.listdir(ctx.home.pools(root.id)):
            files, freed = repack(ctx.contents.pool(root.id, algorithm), sources, dry_run=dry_run)
            count, size = count + files, size + freed
    return Collected("old git packs", count, size)


def dead_mounts(ctx: Context, *, dry_run: bool) -> Collected:
    """Those in the state directory that no workspace has."""
    top, known = (
        os.fsencode(ctx.home.mounts),
        {each.path for each in ctx.lineage.workspaces() if each.mounted},
    )
    dead = [mount.path for mount in mounts() if within(mount.path, top) and mount.path not in known]
    if not dry_run:
        for path in dead:
            mounting.unmount(path, even_if_busy=True)
        for project in os.listdir(ctx.home.mounts):
            here = [
                os.fsdecode(os.path.basename(p))
                for p in known
                if within(p, top + b"/" + os.fsencode(project))
            ]
            with suppress(NotADirectoryError):
                remove_empty_directories(f"{ctx.home.mounts}/{project}", here)
        remove_empty_directories(ctx.home.mounts, ())
    return Collected("dead mounts", len(dead), 0)


def daemon_log(ctx: Context, *, dry_run: bool) -> Collected:
    """In place, since providers have it open."""
    with suppress(FileNotFoundError), open(ctx.home.log, "r+b") as log:
        if (excess := log.seek(0, os.SEEK_END) - _MAX_LOG // 8) > _MAX_LOG:
            if not dry_run:
                log.seek(excess)
                tail = log.read()
                log.seek(0)
                log.truncate(log.write(tail))
            return Collected("mountd.log", 1, excess)
    return Collected("mountd.log", 0, 0)
