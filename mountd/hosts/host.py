"""What every host's hook events lead to. Each host's own module adds what differs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from cowfs.errors import Refused
from mountd.hosts import telling
from mountd.hosts.events import Event
from mountd.hosts.lifecycle import Lifecycle
from mountd.state.addresses import Addresses
from mountd.state.lineage import Lineage
from mountd.state.records import Workspace
from mountd.state.sessions import Sessions


@dataclass
class Host(ABC):
    lineage: Lineage
    addresses: Addresses
    sessions: Sessions
    lifecycle: Lifecycle

    async def handle(self, event: Event) -> str:
        """Act on an event, and return what the hook is to print."""
        lifecycle, agent = self.lifecycle, event.payload.agent_id
        if lifecycle.is_late(event):
            if event.name == "WorktreeCreate" or (event.name == "PreToolUse" and agent):
                raise Refused("its session has ended", "resume the session")
            return ""
        if (output := await self.handle_own(event)) is not None:
            return output
        match event.name:
            case "SessionStart":
                return event.context(await lifecycle.start_session(event))
            case "SubagentStart" if agent and (workspace := await self.subagent_started(event, agent)):
                parent = self.lineage.place(workspace.parent)
                warnings = self.sessions.fork_warnings.pop(workspace.id, [])
                return event.context(telling.guidance_for_a_subagent(event, workspace, parent, warnings))
            case "PreToolUse":
                return await self.before_a_call(event)
            case "PostToolUse" | "PostToolUseFailure":
                return event.context(await lifecycle.end_call(event))
            case "UserPromptSubmit":
                return event.context(await lifecycle.reports(event))
            case "SubagentStop":
                await lifecycle.stop_agent(event)
            case "SessionEnd":
                await lifecycle.end_session(event.session)
        return ""

    @abstractmethod
    async def handle_own(self, event: Event) -> str | None:
        """The output for an event that this host treats in its own way. None passes it on."""

    @abstractmethod
    async def subagent_started(self, event: Event, agent: str) -> Workspace | None:
        """The workspace of a subagent that has just started."""

    @abstractmethod
    async def before_a_call(self, event: Event) -> str:
        """The output that allows, changes or denies a tool call."""
