"""What the state of git, on either side, rules out."""

from contextlib import suppress

from cowfs.errors import Refused
from cowfs.git.program import GitFailed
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


def git_operation(ctx: Context, workspace: Workspace) -> str | None:
    """What git is in the middle of there. A conflict that `git stash pop` left belongs to no operation."""
    for record in workspace.repositories:
        with suppress(GitFailed):
            if verb := ctx.git.repository(workspace, record).unfinished():
                return verb
    return "conflict" if unmerged_in_git(ctx, workspace) else None


def unmerged_in_git(ctx: Context, workspace: Workspace) -> list[bytes]:
    """The paths in conflict in its indexes, other than those that `cowfs rebase` put there."""
    ours = workspace.unresolved.unmerged if workspace.unresolved else {}
    return [
        join(record.prefix, path)
        for record in workspace.repositories
        for path in ctx.git.status(workspace, record).unmerged
        if path not in ours.get(record.prefix, ())
    ]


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


def check_parent_is_whole(ctx: Context, child: Workspace, verb: str, *, besides: str | None = None) -> None:
    """Halfway through a git operation, the parent's files may be anything, conflict markers included."""
    for prefix, parent in parent_repositories(ctx, child).items():
        if (under_way := parent.unfinished()) not in (None, besides):
            raise Refused(
                f"cannot {verb} {child.name}: {_parent_at(prefix)} is in the middle of a git {under_way}",
                f"finish or abort the {under_way} there first",
            )


def _parent_at(prefix: bytes) -> str:
    return f"its parent's {show(prefix)}" if prefix else "its parent"


def check_parent(ctx: Context, child: Workspace, verb: str) -> None:
    """Files must not land on another branch than they were made for."""
    check_parent_is_whole(ctx, child, verb)
    parents = parent_repositories(ctx, child)
    for record in child.top_repositories:
        if (parent := parents.get(record.prefix)) is None:
            continue
        if (branch := parent.branch()) != record.base.branch:
            where = _parent_at(record.prefix)
            now, then = (
                show((ref or b"a detached HEAD").removeprefix(b"refs/heads/"))
                for ref in (branch, record.base.branch)
            )
            raise Refused(
                f"cannot {verb} {child.name}: it was made for {then}, and {where} is now on {now}",
                f"switch back, or run `cowfs rebase {child.name}` to bring it onto {now}",
            )
