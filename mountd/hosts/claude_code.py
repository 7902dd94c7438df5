"""Claude Code: its own worktree isolation, with a workspace for the worktree. No path is rewritten."""

import os
import re

import trio

from cowfs.errors import Refused
from cowfs.paths import show, within
from mountd.context import Context
from mountd.discarding import discard_tree, has_work_only_in_git
from mountd.hosts import claude_rules, entering, lifecycle, telling
from mountd.hosts.events import Event
from mountd.records import Workspace

_SPAWNING = ("Agent", "Task")
_WRITING = {
    "Write": "file_path",
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "NotebookEdit": "notebook_path",
}
_ON_FILES = (*_WRITING, "Bash", "PowerShell", "Monitor", "Read", "Grep", "Glob")
_FILE_SECONDS, _SHELL_SECONDS = 120, 630


async def handle(ctx: Context, event: Event) -> str:
    payload = event.payload
    if lifecycle.is_late(ctx, event):
        if event.name == "WorktreeCreate" or (event.name == "PreToolUse" and payload.agent_id):
            raise Refused("its session has ended", "resume the session")
        return ""
    match event.name:
        case "SessionStart":
            if file := event.env.get("CLAUDE_ENV_FILE"):
                with open(file, "ab") as script:
                    script.write(os.fsencode(entering.for_every_shell(ctx.home)))
            return event.context(await lifecycle.start_session(ctx, event))
        case "WorktreeCreate":
            return os.fsdecode((await _create(ctx, event, payload.name or "worktree")).path) + "\n"
        case "WorktreeRemove":
            for each in lifecycle.workspaces_of(ctx, event.session):
                if os.fsdecode(each.path) == payload.worktree_path:
                    await _remove(ctx, each)
        case "SubagentStart" if workspace := lifecycle.workspace_of(ctx, event, payload.agent_id):
            return event.context(await telling.guidance_for_a_subagent(ctx, event, workspace))
        case "PreToolUse":
            return await _before_a_call(ctx, event)
        case "PostToolUse" | "PostToolUseFailure":
            return event.context(await lifecycle.end_call(ctx, event))
        case "UserPromptSubmit":
            return event.context(await lifecycle.reports(ctx, event))
        case "SubagentStop":
            await lifecycle.stop_agent(ctx, event)
        case "SessionEnd":
            await lifecycle.end_session(ctx, event.session)
    return ""


async def _create(ctx: Context, event: Event, name: str) -> Workspace:
    agent = match[1] if (match := re.fullmatch(r"agent-(\w+)", name)) else None
    plain = re.sub(r"[^\w.+@-]", "-", name, flags=re.ASCII).lstrip(".+@-")[:60] or "worktree"
    return await lifecycle.isolate(
        ctx, event, agent, plain, await ctx.addresses.find(event.address, forking=True)
    )


async def _remove(ctx: Context, workspace: Workspace) -> None:
    """A person chose to remove a worktree. A subagent's is for its parent to decide on."""
    if workspace.agent and workspace.agent.id is None:
        await discard_tree(ctx, workspace, inside=True, sparing=has_work_only_in_git)


async def _before_resuming(ctx: Context, event: Event, agent: str) -> None:
    """The host resumes an agent only in the directory that it had, which may have been discarded since."""
    if workspace := lifecycle.workspace_of(ctx, event, agent):
        await lifecycle.mounted(ctx, workspace)
    elif any(
        each.agent and (each.agent.session, each.agent.id) == (event.session, agent)
        for each in ctx.lineage.with_the_trash()
    ):
        await _create(ctx, event, f"agent-{agent}")


async def _before_a_call(ctx: Context, event: Event) -> str:
    tool, agent = event.payload.tool_name, event.payload.agent_id
    if tool in _SPAWNING and not agent:
        # Refused here, it has a reason that the agent can read.
        await ctx.addresses.find(event.address, forking=True)
    if tool == "SendMessage":
        await _before_resuming(ctx, event, str(event.input.get("to")))
    workspace = lifecycle.workspace_of(ctx, event, agent)
    if agent and not workspace and tool in (*_ON_FILES, *_SPAWNING):
        return event.deny(
            "this subagent has no workspace, so it may not touch files; use the Agent tool to start one"
        )
    if tool in _SPAWNING:
        isolated = event.input.get("isolation") or "worktree"
        return event.output(updatedInput=event.input | {"isolation": isolated})
    if not workspace or tool not in _ON_FILES:
        return ""
    workspace = await lifecycle.mounted(ctx, workspace)
    root = ctx.lineage.root_of(workspace).path
    others = [root, *(each.path for each in ctx.lineage.workspaces() if each.id != workspace.id)]
    objection = await trio.to_thread.run_sync(_objection, event, workspace, others, os.fsdecode(root))
    if not (objection and objection.decision == "deny"):
        await lifecycle.begin_call(ctx, event, workspace, _SHELL_SECONDS if tool == "Bash" else _FILE_SECONDS)
    if objection and objection.decision:
        return event.output(permissionDecision=objection.decision, permissionDecisionReason=objection.reason)
    return event.output(updatedInput=event.input | objection.changes) if objection else ""


def _objection(
    event: Event, workspace: Workspace, others: list[bytes], root: str
) -> claude_rules.Objection | None:
    tool, mount = event.payload.tool_name, show(workspace.path)
    if not within(os.fsencode(event.address.directory), workspace.path):
        return claude_rules.Objection("deny", f"cowfs: this subagent is outside its workspace, {mount}")
    if isinstance(target := event.input.get(_WRITING.get(tool, "")), str):
        resolved = os.fsencode(os.path.realpath(os.path.join(event.payload.cwd, os.path.expanduser(target))))
        if any(within(resolved, other) for other in others):
            return claude_rules.Objection("deny", f"cowfs: that file is not yours; edit its copy in {mount}")
    return claude_rules.check(event, os.fsdecode(workspace.path), root)
