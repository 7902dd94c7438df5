"""Codex: a subagent cannot be given a directory, so each shell and patch call is rewritten."""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass

from cowfs.errors import Refused
from cowfs.execution.entering import SHELLS_OWN, exports, moved_variables
from cowfs.execution.environments import editable_paths
from cowfs.home import Home
from mountd.hosts.codex_calls import Escapes, Fence
from mountd.hosts.events import Event
from mountd.hosts.host import Host
from mountd.state.calls import in_thread
from mountd.state.records import Workspace
from mountd.workspaces.entering import covers, script_of

# No event comes for a patch that fails, or for a long command that nobody polls.
_SECONDS = {"apply_patch": 30, "Bash": 600}


@dataclass
class Codex(Host):
    home: Home

    async def handle_own(self, event: Event) -> str | None:
        # A subagent's session is part of its parent's.
        return "" if event.name in ("SessionStart", "SessionEnd") and event.payload.agent_id else None

    async def subagent_started(self, event: Event, agent: str) -> Workspace:
        if workspace := self.lifecycle.workspace_of(event, agent):
            return await self.lifecycle.mounted(workspace)
        spawner, waiting = self._spawner(event), self.sessions.spawners[event.session]
        parent = self.lifecycle.workspace_of(event, spawner)
        if spawner and not parent:
            raise Refused("the workspace of its parent is gone", "start another subagent")
        name = "agent-" + re.sub(r"[^A-Za-z0-9]", "", agent)[-8:]
        place = parent or await self.addresses.find(event.address, forking=True)
        workspace = await self.lifecycle.isolate(
            event, agent, name, place, not_beside="Codex's sandbox can write only there"
        )
        # Only now, since a fork that finds git at work is tried again.
        if spawner in waiting:
            waiting.remove(spawner)
        return workspace

    def _spawner(self, event: Event) -> str | None:
        """The agent that started this subagent, or None for the top agent.

        The transcript says so. Its format may change, so the spawns that were seen serve as a fallback.
        """
        waiting = self.sessions.spawners.setdefault(event.session, [])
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

    async def before_a_call(self, event: Event) -> str:
        tool, agent, text = event.payload.tool_name, event.payload.agent_id, event.input.get("command")
        if tool.endswith("spawn_agent"):
            await (
                self.subagent_started(event, agent)
                if agent
                else self.addresses.find(event.address, forking=True)
            )
            self.sessions.spawners.setdefault(event.session, []).append(agent)
        if not agent or tool not in _SECONDS:
            return ""
        if not isinstance(text, str):
            raise Refused(
                f"this call of {tool} has no command that can be rewritten", "is Codex newer than cowfs?"
            )
        workspace = await self.subagent_started(event, agent)
        moves = covers(self.lineage, workspace)
        others = [os.fsdecode(each.path) for each in self.lineage.workspaces() if each.id != workspace.id]
        fence = Fence(os.fsdecode(workspace.path), moves, others, event.env)

        lines = []
        if (moved := moved_variables(event.env, moves)).keys() - set(SHELLS_OWN):
            # Literal words only: with a variable here, the user's rules would no longer match the command.
            lines.append(f". {shlex.quote(script_of(self.home, workspace.path))} || exit 97")
        if paths := await in_thread(editable_paths, event.env, moves):
            lines.append(
                exports(
                    {
                        "PYTHONPATH": ":".join(
                            filter(None, [*paths, moved.get("PYTHONPATH", event.env.get("PYTHONPATH"))])
                        )
                    }
                )
            )

        def rewrite() -> str:
            start = fence.directory(event.payload.cwd)
            if tool == "apply_patch":
                return fence.patch(text, start)
            # Run `cd` twice, so that `cd -` does not lead back to the checkout.
            return "\n".join(
                [*[f"cd {shlex.quote(start)} || exit 97"] * 2, *lines, fence.script(text, start)]
            )

        try:
            rewritten = await in_thread(rewrite)
        except Escapes as escape:
            return event.deny(f"{escape}. You work in {fence.mount}; use paths inside it.")
        await self.lifecycle.begin_call(event, workspace, _SECONDS[tool])
        # Here "allow" skips neither the sandbox nor an approval, and no rewriting counts without it.
        return event.output(permissionDecision="allow", updatedInput={"command": rewritten})
