"""The life of sessions, subagents and tool calls, whichever the host."""

import logging
import os
import time
from contextlib import suppress

import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Refused
from cowfs.protocol.requests import Address, Fork, Mount, Unmount
from mountd.capturing import capture_workspace, present_work
from mountd.context import Context
from mountd.discarding import discard_tree
from mountd.following import start_following
from mountd.forking import fork_place
from mountd.hosts import entering, telling
from mountd.hosts.events import Event
from mountd.leases import Lease
from mountd.locks import NAMES
from mountd.operations.mount import mount, unmount
from mountd.records import HostAgent, Place, Workspace, as_path
from mountd.sessions import Session
from mountd.unpublished import unpublished

log = logging.getLogger(__name__)

_CLOSED_CALLS = 4096


def is_late(ctx: Context, event: Event) -> bool:
    """From a session that has ended, or from a process that another has taken it over from."""
    session = ctx.sessions.get(event.session)
    if session is None:
        return False
    if event.name == "SessionStart" and session.owner != event.owner:
        return session.owner.is_alive and session.owner.started > event.owner.started
    if event.name == "SessionStart":
        return session.ended and event.payload.source != "resume"
    return session.ended or (
        session.owner != event.owner and session.owner.is_alive and "ToolUse" not in event.name
    )


def workspaces_of(ctx: Context, session: str) -> list[Workspace]:
    return [each for each in ctx.lineage.workspaces() if each.agent and each.agent.session == session]


def workspace_of(ctx: Context, event: Event, agent: str | None) -> Workspace | None:
    found = (each for each in workspaces_of(ctx, event.session) if each.agent and each.agent.id == agent)
    return next(found, None) if agent else None


async def _register(ctx: Context, event: Event, root: str) -> None:
    known, session = ctx.sessions.get(event.session), Session(event.session, root, event.owner, time.time())
    if not known or (known.owner, known.ended) != (event.owner, False):
        await ctx.lineage.save(writes=[ctx.sessions.write(session)], anyway=True)


async def start_session(ctx: Context, event: Event) -> str:
    for other in ctx.sessions.all():
        if not other.ended and not other.owner.is_alive and other.key != event.session:
            await end_session(ctx, other.key)
    try:
        place = await ctx.addresses.find(event.address, forking=True)
    except Refused as error:
        await _register(ctx, event, "")
        return f"cowfs cannot give subagents a workspace here, so they will be blocked: {error.cause}."
    await _register(ctx, event, place.root)
    if event.payload.source == "resume":
        await _bring_back(ctx, event.session)
    for each in workspaces_of(ctx, event.session):
        with suppress(CowfsError):
            await mounted(ctx, each)
    waiting = [each for each, _ in await present_work(ctx, ctx.lineage.children(place.id))]
    return telling.guidance_for_the_top(event) + telling.left_over(event, waiting)


async def _bring_back(ctx: Context, session: str) -> None:
    """Those that its end put in the trash: their ignored files may be what a subagent goes on from."""
    for each in sorted(ctx.lineage.with_the_trash(), key=lambda each: each.created):
        if each.trashed and each.agent and each.agent.put_away and each.agent.session == session:
            async with ctx.locks.hold(each.id, NAMES):
                is_taken = ctx.lineage.named(ctx.lineage.sharing(ctx.lineage.root_of(each)), each.name)
                if not is_taken and (each.parent == each.root or ctx.lineage.is_live(each.parent)):
                    back = replace(each, trashed=None, agent=replace(each.agent, put_away=False))
                    await ctx.lineage.save(back, writes=ctx.history.discard_undone(each))


async def end_session(ctx: Context, key: str) -> None:
    if (session := ctx.sessions.get(key)) is None:
        return
    await ctx.lineage.save(writes=[ctx.sessions.write(replace(session, ended=True))], anyway=True)
    for each in reversed(workspaces_of(ctx, key)):
        ctx.leases.release_all(each.id, session.owner)
        try:
            async with ctx.locks.hold(each.id):
                await _put_away(ctx, each.id)
        except CowfsError as error:
            log.info("%s stays after its session: %s", each.name, error.cause)


async def _put_away(ctx: Context, id: str) -> None:
    """One in which a command still runs stays as it is. The host itself may still stand in it."""
    if ctx.leases.on(id):
        return
    await unmount(ctx, Unmount(Address(as_path(b"/"), id=id), True))
    workspace = await capture_workspace(ctx, id)
    if not ctx.lineage.children(id) and not await trio.to_thread.run_sync(unpublished, ctx, workspace):
        assert workspace.agent
        await ctx.lineage.save(replace(workspace, agent=replace(workspace.agent, put_away=True)), anyway=True)
        await discard_tree(ctx, workspace, automatic=True)


async def isolate(ctx: Context, event: Event, agent: str | None, name: str, parent: Place) -> Workspace:
    """The agent's workspace, mounted. The first call makes it."""
    if (session := ctx.sessions.get(event.session)) is None or not session.is_live:
        await _register(ctx, event, parent.root)
    async with ctx.locks.queue(f"agent {event.session} {agent or name}"):
        roots = ctx.lineage.sharing(ctx.lineage.root_of(parent))
        namesake = ctx.lineage.named(roots, name)
        if found := workspace_of(ctx, event, agent) or (namesake if agent is None else None):
            return await mounted(ctx, found)
        name = f"{name[:55]}-{os.urandom(2).hex()}" if namesake else name
        request, warnings = Fork(event.address, name, follow=agent is not None), list[str]()
        workspace = await fork_place(ctx, parent, request, warnings, agent=HostAgent(event.session, agent))
        await trio.to_thread.run_sync(entering.write_script, ctx, workspace)
        start_following(ctx, workspace)
        return workspace


async def mounted(ctx: Context, workspace: Workspace) -> Workspace:
    if not ctx.supervisor.running(workspace):
        await mount(ctx, Mount(Address(as_path(b"/"), id=workspace.id), None))
    if not os.path.exists(entering.script_of(ctx.home, workspace.path)):
        entering.write_script(ctx, workspace)
    return ctx.lineage.workspace(workspace.id)


async def begin_call(ctx: Context, event: Event, workspace: Workspace, seconds: float) -> None:
    """The host may never say that it is over."""
    id = f"{event.session}/{event.payload.tool_use_id[:200]}"
    if id not in ctx.sessions.closed_calls:
        purpose = f"a call of {event.payload.tool_name[:40]}"
        # A rebase that is under way ends first.
        async with ctx.locks.hold(workspace.id):
            ctx.leases.take(id, Lease(workspace.id, event.owner, purpose, time.time() + seconds))


async def end_call(ctx: Context, event: Event) -> str:
    """Returns what the agent is to be told."""
    id, closed = f"{event.session}/{event.payload.tool_use_id[:200]}", ctx.sessions.closed_calls
    closed[id] = None
    if len(closed) > _CLOSED_CALLS:
        del closed[next(iter(closed))]
    if workspace := workspace_of(ctx, event, event.payload.agent_id):
        ctx.leases.release(id, workspace.id)
    return await reports(ctx, event)


async def stop_agent(ctx: Context, event: Event) -> None:
    if found := workspace_of(ctx, event, event.payload.agent_id):
        ctx.leases.release_all(found.id, event.owner)
        async with ctx.locks.hold(found.id):
            with suppress(CowfsError):
                await capture_workspace(ctx, found.id)
            await _mark(ctx, found.id, to_report=True)


async def reports(ctx: Context, event: Event) -> str:
    """On each subagent of this event's agent that has stopped, once."""
    texts = []
    for each in workspaces_of(ctx, event.session):
        parent = ctx.lineage.if_live(each.parent)
        above = parent.agent.id if parent and parent.agent and parent.agent.session == event.session else None
        if each.agent and each.agent.to_report and above == event.payload.agent_id:
            async with ctx.locks.hold(each.id):
                is_new = await _mark(ctx, each.id, to_report=False)
            texts += [await telling.report(ctx, event, each)] if is_new else []
    return "\n\n".join(texts)


async def _mark(ctx: Context, id: str, *, to_report: bool) -> bool:
    workspace = ctx.lineage.if_live(id)
    if not workspace or not workspace.agent or workspace.agent.to_report == to_report:
        return False
    # A stop that is repeated, or that follows no edit, is no news.
    if to_report and workspace.agent.stopped_at == workspace.tree.source_id:
        return False
    agent = replace(workspace.agent, to_report=to_report, stopped_at=workspace.tree.source_id)
    await ctx.lineage.save(replace(workspace, agent=agent), anyway=True)
    return True
