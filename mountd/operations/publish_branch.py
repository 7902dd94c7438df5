import trio
from msgspec.structs import replace

from cowfs.protocol.requests import PublishBranch
from cowfs.protocol.results import PublishedBranch
from cowfs.protocol.steps import Branching
from mountd.branching import hand_over
from mountd.calls import answer
from mountd.capturing import capture_workspace
from mountd.context import Context
from mountd.discarding import discard_published
from mountd.git_rest import git_rests
from mountd.merging import check_mergeable, check_whole
from mountd.records import as_path, new_id


async def publish_branch(ctx: Context, request: PublishBranch) -> Branching:
    child = await ctx.addresses.own_child(request.address, "publish")
    async with ctx.hold_with_parent(child):
        check_mergeable(ctx, ctx.lineage.workspace(child.id), "publish")
        if not request.dry_run:
            ctx.leases.check_idle(child, besides=request.address.lease, otherwise="end it")
        rest = await git_rests(ctx, ctx.lineage.workspace(child.id))
        child = await capture_workspace(ctx, child.id)
        check_whole(ctx, child, "publish")
        branches, warnings = await trio.to_thread.run_sync(hand_over, ctx, child, request, rest)
        if unsigned := [each.unsigned for each in branches if each.unsigned]:
            return Branching(None, unsigned)
        operation = new_id() if not request.dry_run and any(each.deliver for each in branches) else None
        done = PublishedBranch(
            child.name,
            operation,
            request.branch,
            branches[-1].tip.decode() if branches else None,
            [commit for each in branches for commit in each.commits],
            warnings,
            left_out=[as_path(path) for each in branches for path in each.left_out],
        )
        if branches and not request.dry_run:
            handed_over = replace(
                child,
                published=child.published | {each.key: each.tip for each in branches},
                published_heads=child.published_heads
                | {each.key: each.head for each in branches if each.head},
                published_files=child.tree.source_id if all(each.has_all for each in branches) else None,
            )
            generation, message = ctx.history.generation(child, child.tree), f"as {request.branch}"
            writes = (
                [ctx.history.event(child, "publish", generation, operation, message)] if operation else []
            )
            await ctx.lineage.save(handed_over, writes=[*writes, *answer(Branching(done), child.id)])
        return Branching(await discard_published(ctx, request, child.id, child.tree, done))
