"""The limits on how many workspaces there may be."""

import pytest
from msgspec.structs import replace

from cowfs.errors import Refused
from tests.support.daemon import fork


async def test_the_4097th_workspace_is_refused(ctx, checkout):
    first = await fork(ctx, checkout.root)
    for number in range(4094):
        ctx.lineage.update(str(number), replace(first, id=str(number), name=f"w{number}"))
    await fork(ctx, checkout.root, "last")
    with pytest.raises(Refused, match="4,096 workspaces"):
        await fork(ctx, checkout.root, "more")
