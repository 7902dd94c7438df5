"""Which plans are held, and what an approval allows."""

import pytest

from cowfs.errors import Held
from tests.support.daemon import edit, fork


async def reasons(ctx, workspace):
    try:
        await ctx.publisher.preview(workspace)
    except Held as held:
        return held.reasons
    return []


@pytest.mark.parametrize(
    ("copies", "held"),
    [
        ({"c": "a", "b": None}, []),
        ({".vscode/extensions.json": "a", "envrc": "a"}, []),
        ({"deep/.Claude/x": "a"}, ["changes the protected path deep/.Claude/x"]),
        ({"untracked": None}, ["deletes the parent's uncommitted file untracked"]),
        ({"untracked": None, "renamed": "untracked"}, []),
    ],
)
async def test_the_reasons(ctx, checkout, copies, held):
    assert await reasons(ctx, await edit(ctx, await fork(ctx, checkout.root), copies)) == held


async def test_an_approval_is_for_one_plan_and_one_use(ctx, checkout):
    workspace = await edit(ctx, await fork(ctx, checkout.root), {".envrc": "a"})
    with pytest.raises(Held) as held:
        await ctx.publisher.preview(workspace)
    ctx.approvals.answer(workspace.id, granted=True)
    assert await reasons(ctx, await edit(ctx, workspace, {".envrc": "b"}))
    assert not await reasons(ctx, await edit(ctx, workspace, {".envrc": "a"}))
    ctx.approvals.use(held.value.plan)
    assert await reasons(ctx, workspace)
