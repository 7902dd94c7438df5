"""What the state of git, on either side, rules out."""

from cowfs.errors import Refused
from cowfs.git.repository import Repository
from cowfs.paths import join, show
from mountd.context import Context
from mountd.records import Root, Workspace


def parent_repository(ctx: Context, child: Workspace) -> Repository | None:
    parent = ctx.lineage.place(child.parent)
    if isinstance(parent, Root):
        checkout = ctx.roots.reader(parent).root.checkouts.get(b"")
        return checkout.repository if checkout else Repository.at(parent.path)
    return ctx.git.repository(parent, parent.top_repository) if parent.top_repository else None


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


def check_parent(ctx: Context, child: Workspace) -> None:
    """Files must not land on another branch than they were made for."""
    parent, record = parent_repository(ctx, child), child.top_repository
    if parent is None or record is None:
        return
    if verb := parent.unfinished():
        raise Refused(
            f"cannot publish {child.name}: its parent is in the middle of a git {verb}",
            f"finish or abort the {verb} there first",
        )
    if (branch := parent.branch()) != record.base.branch:
        now, then = (
            show((ref or b"a detached HEAD").removeprefix(b"refs/heads/"))
            for ref in (branch, record.base.branch)
        )
        raise Refused(
            f"cannot publish {child.name}: it was made for {then}, and its parent is now on {now}",
            f"switch back, or run `cowfs rebase {child.name}` to bring it onto {now}",
        )
