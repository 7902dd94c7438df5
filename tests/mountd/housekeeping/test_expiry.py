"""Which records gc may drop."""

import time

import pytest
from msgspec.structs import replace

from mountd.state.records import Operation
from mountd.state.tables import LOG, OPERATIONS, WORKSPACES
from tests.support.daemon import edit, fork

DAY = 86400


def expired(ctx, records, now=False):
    return {key for of, key in ctx.collector.expirer.expired(now=now).gone if of is records}


@pytest.mark.parametrize(
    ("days_in_the_trash", "now", "goes"),
    [(None, True, False), (6, False, False), (8, False, True), (0, True, True)],
)
async def test_only_the_trash_expires(ctx, checkout, days_in_the_trash, now, goes):
    workspace = await edit(ctx, await fork(ctx, checkout.root), {"c": "a"})
    trashed = None if days_in_the_trash is None else time.time() - days_in_the_trash * DAY
    await ctx.transactions.save(replace(workspace, trashed=trashed))
    found = ctx.collector.expirer.expired(now=now)
    assert ((WORKSPACES, workspace.id) in found.gone) == goes
    assert found.removed == ([f"w in {checkout.root} has 1 changed file"] if goes else [])
    assert found.roots == ([workspace.root] if goes else [])


async def test_a_commit_that_exists_nowhere_else_stays_until_now(ctx, checkout):
    workspace = await fork(ctx, checkout.root)
    git = {"GIT_DIR": workspace.repositories[0].git_dir.decode(), "GIT_WORK_TREE": str(checkout.root)}
    checkout.sh("git branch side $(git commit-tree -m side HEAD^{tree})", env=git)
    await ctx.transactions.save(replace(workspace, trashed=time.time() - 30 * DAY))
    assert expired(ctx, WORKSPACES) == set()
    assert expired(ctx, WORKSPACES, now=True) == {workspace.id}


async def test_only_the_last_automatic_captures_stay(ctx, checkout):
    workspace, change = await fork(ctx, checkout.root), ctx.transactions.begin()
    for number in range(205):
        change.log(workspace, "capture", None, str(number), automatic=number != 1)
    await change.commit()
    assert {LOG.get(ctx.store, key).message for key in expired(ctx, LOG)} == {"0", "2", "3", "4"}
    assert len(expired(ctx, LOG, now=True)) == 204


async def test_an_operation_expires_with_its_age(ctx, checkout):
    workspace, change = await fork(ctx, checkout.root), ctx.transactions.begin()
    for id, days in (("old", 8), ("recent", 6)):
        change.record(workspace, Operation(id, "rebase", workspace.id, [], started=time.time() - days * DAY))
    await change.commit()
    assert expired(ctx, OPERATIONS) == {f"{workspace.root}/old"}
