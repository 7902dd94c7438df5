import os

import trio
from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.paths import show
from cowfs.protocol.requests import Locate, Mount, Unmount
from cowfs.protocol.results import Located
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.finishing import recover
from mountd.following import start_following
from mountd.mount_points import called_from_inside, check_mount_point, take_down
from mountd.records import Workspace, as_path
from mountd.starting import relocated


def _located(ctx: Context, workspace: Workspace) -> Located:
    return Located(workspace.id, workspace.name, as_path(workspace.path), ctx.state(workspace))


async def locate(ctx: Context, request: Locate) -> Located:
    workspace = await ctx.addresses.find_workspace(request.address)
    if workspace.mounted and not ctx.supervisor.running(workspace):
        async with ctx.locks.hold(workspace.id):
            workspace = await ctx.supervisor.revive(workspace.id)
    return _located(ctx, workspace)


async def unmount(ctx: Context, request: Unmount) -> Located:
    workspace = await ctx.addresses.find_workspace(request.address)
    force = request.force or called_from_inside(request.address.directory, workspace)
    async with ctx.locks.hold(workspace.id):
        workspace = replace(await take_down(ctx, workspace.id, even_if_busy=force), mounted=False)
        await ctx.lineage.save(workspace, anyway=True)
    return _located(ctx, workspace)


async def mount(ctx: Context, request: Mount) -> Located:
    found = await ctx.addresses.find_workspace(request.address)
    async with ctx.locks.hold(found.id):
        before = await ctx.supervisor.revive(found.id)
        path = os.fsencode(request.at) if request.at else before.path
        if ctx.supervisor.running(before):
            if path != before.path:
                raise Refused(
                    f"{before.name} is already mounted at {show(before.path)}",
                    f"run `cowfs unmount {before.name}` first",
                )
            return _located(ctx, before)
        check_mount_point(ctx, ctx.lineage.root_of(before), path, chosen=path != before.path, own=before.id)
        if path != before.path:
            before = await capture_workspace(ctx, before.id)
        made = not os.path.exists(path) or (path == before.path and before.made_mount_point)
        workspace = replace(before, path=path, made_mount_point=made, mounted=True)
        workspace, _ = await trio.to_thread.run_sync(relocated, ctx, workspace, before.layout)
        await ctx.lineage.save(workspace)
        try:
            await ctx.supervisor.provider(workspace)
        except Exception:
            await ctx.supervisor.stop(workspace, even_if_busy=True)
            await ctx.lineage.save(before)
            raise
        await recover(ctx, workspace, tidy=True)
    start_following(ctx, workspace)
    return _located(ctx, workspace)
