"""What a rebase does to each of a workspace's repositories."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cowfs.commits import replay
from cowfs.commits.move import Move
from cowfs.errors import Refused
from cowfs.git import config
from cowfs.git.repository import Repository
from cowfs.merge.plan import Plan, Step
from cowfs.paths import join
from cowfs.tree.entry import Entry
from mountd.containment import check_contained, contained, was_confined
from mountd.context import Context
from mountd.inheriting import inheritance_of
from mountd.records import Place, PrivateRepository, Workspace
from mountd.starting import repositories_of


class GitPlan(NamedTuple):
    # With the .git files of submodules that the parent has gained or lost.
    plan: Plan
    repositories: list[PrivateRepository]
    moves: list[Move]
    warnings: list[str]


def plan_repositories(ctx: Context, child: Workspace, parent: Place, theirs: Entry, plan: Plan) -> GitPlan:
    check_contained(ctx.home, child)
    parents = repositories_of(ctx, parent, theirs, parent.layout)
    # The pools are out of reach afterwards.
    for source in parents.values() if was_confined(ctx.home, child) else ():
        ctx.contents.pool(child.root, source.algorithm).fill(source)
    return contained(ctx.home, child, partial(_plan, ctx, child, parents, theirs, plan))


def _plan(
    ctx: Context, child: Workspace, parents: dict[bytes, Repository], theirs: Entry, plan: Plan
) -> GitPlan:
    ours = ctx.git.of_workspace(child, child.tree, child.path)
    repositories, moves, warnings, removals = [], [], [], []
    for record in child.repositories:
        source, git_file = parents.get(record.prefix), join(record.prefix, b".git")
        if record.prefix in ours and source is None and ctx.trees.find(theirs, record.prefix) is None:
            removals.append(Step(git_file, ctx.trees.find(child.tree, git_file), None))
            continue
        if record.prefix in ours and source and source.algorithm == record.algorithm:
            status = ctx.git.status(child, record)
            if status.is_sparse.keys() != status.was_sparse.keys():
                raise Refused(
                    f"cannot rebase {child.name}: it has changed its sparse checkout",
                    "set that back with `git sparse-checkout set` first",
                )
            pool = ctx.contents.pool(child.root, source.algorithm)
            inheritance = inheritance_of(ctx, child, record)
            replayed = replay.plan(
                inheritance, record.base, source, pool, files_moved=plan.base != child.base
            )
            moves += [replayed.move] if replayed.move else []
            warnings += replayed.warnings
            record = replace(record, base=replayed.base)
        repositories.append(record)

    made_by_plan = {step.path for step in plan.steps if step.new and step.new.is_dir}
    gained = [
        prefix
        for prefix in parents.keys() - {record.prefix for record in child.repositories}
        if (prefix in made_by_plan or ((found := ctx.trees.find(child.tree, prefix)) and found.is_dir))
        and ctx.trees.find(child.tree, join(prefix, b".git")) is None
    ]
    made = ctx.git.create(child.id, child.root, child.path, parents, gained, child.tree)
    for top in child.top_repositories if gained else ():
        if top.prefix in parents:
            config.inherit_submodules(parents[top.prefix], ctx.git.repository(child, top))
    steps = [*removals, *plan.steps, *(Step(path, None, entry) for path, entry in made.files.items())]
    return GitPlan(replace(plan, steps=steps), repositories + made.repositories, moves, warnings)
