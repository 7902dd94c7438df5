"""What the state of git, on either side, rules out."""

import os

from cowfs.errors import Refused
from cowfs.git.repository import Repository
from cowfs.paths import join, show
from mountd.context import Context
from mountd.records import Root, Workspace


def parent_repositories(ctx: Context, child: Workspace) -> dict[bytes, Repository]:
    """One for each root that has one."""
    parent = ctx.lineage.place(child.parent)
    if not isinstance(parent, Root):
        return {record.prefix: ctx.git.repository(parent, record) for record in parent.top_repositories}
    known = ctx.roots.repositories(parent)
    found = {prefix: known.get(prefix) or Repository.at(path) for prefix, path in parent.layout.items()}
    return {prefix: repository for prefix, repository in found.items() if repository}


def check_resolved(ctx: Context, child: Workspace) -> None:
    """Halfway through a git operation, its files are no finished work."""
    for record in child.repositories:
        if verb := ctx.git.repository(child, record).unfinished():
            raise Refused(
                f"cannot publish {child.name}: it is in the middle of a git {verb}",
                f"finish or abort the {verb} there first",
            )
        if unmerged := ctx.git.status(child, record).unmerged:
            path = show(join(record.prefix, unmerged[0]))
            raise Refused(
                f"cannot publish {child.name}: git has a conflict in {path}",
                "resolve it and `git add` the file",
            )


def check_git_is_idle(ctx: Context, child: Workspace) -> None:
    """Halfway through a checkout or commit, files and HEAD do not belong together."""
    own = (ctx.git.repository(child, record) for record in child.repositories)
    for repository in (*parent_repositories(ctx, child).values(), *own):
        if os.path.exists(repository.index + b".lock"):
            raise Refused(f"git is at work in {show(repository.work_tree)}", "wait for it to end")


def check_parent(ctx: Context, child: Workspace, verb: str) -> None:
    """Files must not land on another branch than they were made for."""
    parents = parent_repositories(ctx, child)
    for record in child.top_repositories:
        if (parent := parents.get(record.prefix)) is None:
            continue
        where = f"its parent's {show(record.prefix)}" if record.prefix else "its parent"
        if under_way := parent.unfinished():
            raise Refused(
                f"cannot {verb} {child.name}: {where} is in the middle of a git {under_way}",
                f"finish or abort the {under_way} there first",
            )
        if (branch := parent.branch()) != record.base.branch:
            now, then = (
                show((ref or b"a detached HEAD").removeprefix(b"refs/heads/"))
                for ref in (branch, record.base.branch)
            )
            raise Refused(
                f"cannot {verb} {child.name}: it was made for {then}, and {where} is now on {now}",
                f"switch back, or run `cowfs rebase {child.name}` to bring it onto {now}",
            )
