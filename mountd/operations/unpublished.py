import glob
import os

import trio

from cowfs.git.program import GitFailed
from cowfs.paths import show
from cowfs.protocol.requests import ListUnpublished
from mountd.capturing import present_trees
from mountd.context import Context
from mountd.records import Workspace


async def unpublished(ctx: Context, request: ListUnpublished) -> list[str]:
    found = await with_unpublished_work(ctx, ctx.lineage.workspaces())
    return [f"{each.name} in {os.fsdecode(ctx.lineage.root_of(each).path)!r}" for each in found]


async def with_unpublished_work(ctx: Context, workspaces: list[Workspace]) -> list[Workspace]:
    """One that cannot be looked at counts too."""
    trees = await present_trees(ctx, [each.id for each in workspaces])
    present = list(filter(None, (ctx.lineage.if_live(each.id) for each in workspaces)))
    return await trio.to_thread.run_sync(lambda: [w for w in present if not trees[w.id] or has_work(ctx, w)])


def has_work(ctx: Context, workspace: Workspace) -> bool:
    """As of its last capture, in files or in git."""
    return bool(
        ctx.differ(workspace).changes(workspace.base, workspace.tree) or refs_with_commits(ctx, workspace)
    )


def refs_with_commits(ctx: Context, workspace: Workspace) -> list[str]:
    """Those that hold commits which the parent may lack."""
    found = []
    for record in workspace.repositories:
        repository = ctx.git.repository(workspace, record)
        # Those that it inherited are packed, so these it has set itself.
        names = glob.glob(b"refs/heads/**", root_dir=record.git_dir, recursive=True)
        own = [name for name in (*names, b"refs/stash") if os.path.isfile(record.git_dir + b"/" + name)]
        known = [b"^" + commit for commit in (record.base.commit, *workspace.published.values()) if commit]
        for ref in (b"HEAD", *own):
            try:
                holds = repository.run(
                    "rev-list", "-1", "--ignore-missing", ref, *known, "--not", "--remotes", "--"
                )
            except GitFailed:
                holds = ref
            if holds and (ref == b"HEAD" or ref != repository.branch()):
                found.append(show(ref.removeprefix(b"refs/").removeprefix(b"heads/")))
    return found
