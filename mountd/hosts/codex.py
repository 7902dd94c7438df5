"""Codex: a subagent cannot be given a directory, so each shell and patch call is rewritten."""

import json
import os
import re
import shlex
from contextlib import suppress

import trio

from cowfs.errors import Refused
from cowfs.execution.entering import SHELLS_OWN, moved_variables
from mountd.context import Context
from mountd.hosts import entering, lifecycle, telling
from mountd.hosts.codex_calls import Escapes, Fence
from mountd.hosts.events import Event
from mountd.records import Workspace

# No event comes for a patch that fails, or for a long command that nobody polls.
_SECONDS = {"apply_patch": 30, "Bash": 600}


async def handle(ctx: Context, event: Event) -> str:
    agent = event.payload.agent_id
    if lifecycle.is_late(ctx, event):
        if event.name == "PreToolUse" and agent:
            raise Refused("its session has ended", "resume the session")
        return ""
    match event.name:
        case "SessionStart" if not agent:
            return event.context(await lifecycle.start_session(ctx, event))
        case "SubagentStart" if agent:
            return event.context(
                await telling.guidance_for_a_subagent(ctx, event, await _isolate(ctx, event, agent))
            )
        case "PreToolUse":
            return await _before_a_call(ctx, event)
        case "PostToolUse":
            return event.context(await lifecycle.end_call(ctx, event))
        case "UserPromptSubmit":
            return event.context(await lifecycle.reports(ctx, event))
        case "SubagentStop":
            await lifecycle.stop_agent(ctx, event)
        case "SessionEnd" if not agent:
            await lifecycle.end_session(ctx, event.session)
    return ""


async def _isolate(ctx: Context, event: Event, agent: str) -> Workspace:
    if workspace := lifecycle.workspace_of(ctx, event, agent):
        return await lifecycle.mounted(ctx, workspace)
    spawner, waiting = _spawner(ctx, event), ctx.sessions.spawners[event.session]
    parent = lifecycle.workspace_of(ctx, event, spawner)
    if spawner and not parent:
        raise Refused("the workspace of its parent is gone", "start another subagent")
    name = "agent-" + re.sub(r"[^A-Za-z0-9]", "", agent)[-8:]
    place = parent or await ctx.addresses.find(event.address, forking=True)
    workspace = await lifecycle.isolate(ctx, event, agent, name, place)
    # Only now, since a fork that finds git at work is tried again.
    if spawner in waiting:
        waiting.remove(spawner)
    return workspace


def _spawner(ctx: Context, event: Event) -> str | None:
    """None is the top agent. The transcript's format may change, so the spawns that were seen back it up."""
    waiting = ctx.sessions.spawners.setdefault(event.session, [])
    found = set(waiting) or {None}
    with (
        suppress(OSError, ValueError, LookupError, TypeError),
        open(event.payload.transcript_path or "") as file,
    ):
        if match := re.search(r'"parent_thread_id":\s*("[^"]*")', file.readline(1 << 20)):
            found = {None if (id := json.loads(match[1])) == event.payload.session_id else id}
    if len(found) > 1:
        raise Refused("it cannot be told which agent started it", "start one subagent at a time")
    return found.pop()


async def _before_a_call(ctx: Context, event: Event) -> str:
    tool, agent, text = event.payload.tool_name, event.payload.agent_id, event.input.get("command")
    if tool.endswith("spawn_agent"):
        await (_isolate(ctx, event, agent) if agent else ctx.addresses.find(event.address, forking=True))
        ctx.sessions.spawners.setdefault(event.session, []).append(agent)
    if not agent or tool not in _SECONDS:
        return ""
    if not isinstance(text, str):
        raise Refused(
            f"this call of {tool} has no command that can be rewritten", "is Codex newer than cowfs?"
        )
    workspace = await _isolate(ctx, event, agent)
    covers = entering.covers(ctx, workspace)
    others = [os.fsdecode(each.path) for each in ctx.lineage.workspaces() if each.id != workspace.id]
    fence = Fence(os.fsdecode(workspace.path), covers, others, event.env)

    lines = []
    if moved_variables(event.env, covers).keys() - set(SHELLS_OWN):
        # Literal words only: with a variable here, the user's rules would no longer match the command.
        lines.append(f". {shlex.quote(entering.script_of(ctx.home, workspace.path))} || exit 97")

    def rewrite() -> str:
        start = fence.directory(event.payload.cwd)
        if tool == "apply_patch":
            return fence.patch(text, start)
        # Twice, or `cd -` would lead back to the checkout.
        return "\n".join([*[f"cd {shlex.quote(start)} || exit 97"] * 2, *lines, fence.script(text, start)])

    try:
        rewritten = await trio.to_thread.run_sync(rewrite)
    except Escapes as escape:
        return event.deny(f"{escape}. You work in {fence.mount}; use paths inside it.")
    await lifecycle.begin_call(ctx, event, workspace, _SECONDS[tool])
    # Here "allow" skips neither the sandbox nor an approval, and no rewriting counts without it.
    return event.output(permissionDecision="allow", updatedInput={"command": rewritten})
