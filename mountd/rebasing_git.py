"""What a rebase does to each of a workspace's repositories."""

from typing import NamedTuple

from msgspec.structs import replace

from cowfs.commits import replay
from cowfs.git import config
from cowfs.merge.plan import Plan, Step
from cowfs.paths import join
from cowfs.tree.entry import Entry
from mountd.context import Context
from mountd.records import Place, PrivateRepository, Workspace, new_id
from mountd.starting import repositories_of


class GitPlan(NamedTuple):
    # With the .git files of submodules that the parent has gained or lost.
    plan: Plan
    repositories: list[PrivateRepository]
    moves: list[replay.Move]
    warnings: list[str]


def plan_repositories(ctx: Context, child: Workspace, parent: Place, theirs: Entry, plan: Plan) -> GitPlan:
    parents = repositories_of(ctx, parent, theirs, parent.path)
    ours = ctx.git.of_workspace(child, child.tree, child.path)
    repositories, moves, warnings, removals = [], [], [], []
    for record in child.repositories:
        source, git_file = parents.get(record.prefix), join(record.prefix, b".git")
        if record.prefix in ours and source is None and ctx.trees.find(theirs, record.prefix) is None:
            removals.append(Step(git_file, ctx.trees.find(child.tree, git_file), None))
            continue
        if record.prefix in ours and source and source.algorithm == record.algorithm:
            target = source.head()
            pool = ctx.contents.pool(child.root, source.algorithm)
            replay.tidy(record.git_dir)
            replayed = replay.plan(
                ctx.git.repository(child, record), source, pool, record.base, target, new_id()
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
    if gained and child.top_repository and b"" in parents:
        config.inherit_submodules(parents[b""], ctx.git.repository(child, child.top_repository))
    steps = [*removals, *plan.steps, *(Step(path, None, entry) for path, entry in made.files.items())]
    return GitPlan(replace(plan, steps=steps), repositories + made.repositories, moves, warnings)
