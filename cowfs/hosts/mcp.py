"""The MCP server: a tool for each operation of the API. Approving a held publish is left to a person."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

import anyio.to_thread
import msgspec
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations

import cowfs
from cowfs.hosts.catalogue import GUIDANCE
from cowfs.paths import quote

P = ParamSpec("P")

# Of a patch or an output, in one answer.
_MAX_BYTES = 200_000


class _Server(MCPServer):
    """The SDK drops an argument that a tool lacks, and so would do something else than was asked."""

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema["additionalProperties"] = False
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                hint = "use `publish_branch`, or " if (name, unknown[0]) == ("publish", "branch") else ""
                raise ToolError(
                    f"`{name}` has no argument {quote(unknown[0])}; nothing was changed\n"
                    f"hint: {hint}give only {', '.join(known)}"
                )
        return await super().call_tool(name, arguments, context)


server = _Server(
    "cowfs",
    instructions=GUIDANCE
    + "\n\nEach tool's `directory` is where you work: the checkout, or a workspace's mount.",
    log_level="WARNING",
)


def _plain(value: object) -> Any:
    """With names that are not UTF-8 made printable, since the SDK refuses them."""
    text = json.dumps(msgspec.to_builtins(value, enc_hook=os.fspath), ensure_ascii=False)
    return json.loads(text.encode(errors="replace"))


def _tool(*, read_only: bool = False, destructive: bool = False) -> Callable[[Callable[P, object]], None]:
    def register(operation: Callable[P, object]) -> None:
        @functools.wraps(operation)
        async def tool(*args: P.args, **kwargs: P.kwargs) -> Any:
            try:
                return _plain(await anyio.to_thread.run_sync(functools.partial(operation, *args, **kwargs)))
            except cowfs.CowfsError as error:
                conflicts = json.dumps(_plain(error.conflicts)) if isinstance(error, cowfs.Conflicted) else ""
                raise ToolError(f"{error.cause}\nhint: {error.hint}\n{conflicts}".strip()) from None

        hints = ToolAnnotations(read_only_hint=read_only, destructive_hint=destructive)
        server.tool(annotations=hints, structured_output=False)(tool)

    return register


def _workspace(directory: str, name: str | None) -> cowfs.Workspace:
    return cowfs.open(directory).workspace(name)


@_tool()
def fork(
    name: str | None = None, directory: str = ".", source: str | None = None, follow: bool = False
) -> object:
    """Make a private copy of the place you are in. Work under the `mount` path that it returns."""
    return cowfs.open(directory).fork(name, source=source, follow=follow).forked


@_tool(read_only=True)
def agents(directory: str = ".") -> object:
    """List the workspaces, with their changes and which would conflict."""
    return cowfs.open(directory).agents()


@_tool(read_only=True)
def path(name: str, directory: str = ".") -> object:
    """Where a workspace is mounted."""
    return _workspace(directory, name).locate()


@_tool(read_only=True)
def status(name: str | None = None, directory: str = ".") -> object:
    """A workspace's changed files, its conflicts, and the runs on exactly this state."""
    return _workspace(directory, name).status()


@_tool(read_only=True)
def diff(
    name: str | None = None,
    directory: str = ".",
    paths: tuple[str, ...] = (),
    against: str | None = None,
    format: Literal["patch", "stat", "none"] = "patch",
) -> object:
    """A workspace's own changes. If the patch is `cut`, ask for fewer paths."""
    found = _workspace(directory, name).diff(paths, against=against, format=format)
    patch = found.patch[:_MAX_BYTES].decode(errors="replace")
    return {"changes": found.changes, "patch": patch, "cut": len(found.patch) > _MAX_BYTES}


@_tool(read_only=True)
def log(name: str | None = None, directory: str = ".") -> object:
    """Generations and operations, newest first."""
    return {"events": _workspace(directory, name).log()}


@_tool()
def capture(name: str | None = None, directory: str = ".", message: str = "") -> object:
    """Record the present state as a generation."""
    return {"generation": _workspace(directory, name).capture(message)}


@_tool()
def rebase(
    name: str | None = None,
    directory: str = ".",
    step: Literal["start", "continue", "abort"] = "start",
    ignored: bool = False,
) -> object:
    """Merge the parent's changes into a workspace. After a conflict, edit and continue, or abort."""
    workspace = _workspace(directory, name)
    if step == "start":
        return workspace.rebase(ignored=ignored)
    return workspace.continue_rebase() if step == "continue" else workspace.abort_rebase()


@_tool(destructive=True)
def publish(
    name: str | None = None,
    directory: str = ".",
    paths: tuple[str, ...] = (),
    dry_run: bool = False,
    check: str | None = None,
    include_ignored: bool = False,
    discard: bool = False,
) -> object:
    """Merge a workspace's changes into its parent, if they do not conflict and the shell `check` passes."""
    workspace = _workspace(directory, name)
    return workspace.publish(
        paths, dry_run=dry_run, check=check, include_ignored=include_ignored, discard=discard
    )


@_tool()
def publish_branch(
    branch: str, name: str | None = None, directory: str = ".", dry_run: bool = False
) -> object:
    """Hand a workspace's commits and uncommitted work to its parent's repository as a branch."""
    return _workspace(directory, name).publish_branch(branch, dry_run=dry_run)


@_tool(destructive=True)
def restore(name: str, generation: str, directory: str = ".", paths: tuple[str, ...] = ()) -> object:
    """Put a workspace, or some paths, back to a generation."""
    return _workspace(directory, name).restore(generation, paths)


@_tool(destructive=True)
def undo(operation: str, directory: str = ".") -> object:
    """Take back the publish, rebase, restore or discard that returned this operation."""
    return cowfs.open(directory).undo(operation)


@_tool(destructive=True)
def discard(name: str, directory: str = ".", force: bool = False) -> object:
    """Move a workspace and those below it to the trash."""
    return _workspace(directory, name).discard(force=force)


@_tool()
def mount(name: str, directory: str = ".") -> object:
    """Serve a workspace again."""
    return _workspace(directory, name).mount()


@_tool()
def unmount(name: str, directory: str = ".") -> object:
    """Stop serving a workspace. Nothing is lost."""
    return _workspace(directory, name).unmount()


@_tool(destructive=True)
def exec(
    name: str, command: list[str], directory: str = ".", timeout: float | None = None, confine: bool = False
) -> object:
    """Start a command in a workspace, and return its run at once. Then use `wait` and `logs`."""
    return {"run": _workspace(directory, name).detach(command, timeout=timeout, confine=confine)}


@_tool(read_only=True)
def runs(name: str | None = None, directory: str = ".") -> object:
    """The recorded runs, oldest first."""
    return {"runs": _workspace(directory, name).runs()}


@_tool(read_only=True)
def wait(runs: list[str], directory: str = ".", any: bool = False, timeout: float = 50) -> object:
    """Wait for runs to end. After the timeout they go on."""
    return cowfs.open(directory).wait(runs, any=any, timeout=timeout)


@_tool(read_only=True)
def logs(run: str, directory: str = ".", cursor: int = 0) -> object:
    """A run's output after `cursor`. While there is `more`, call again with the cursor that it returns."""
    found = cowfs.open(directory).logs(run, cursor)
    data = found.data[:_MAX_BYTES]
    more = found.state == "running" or len(data) < len(found.data)
    return {
        "output": data.decode(errors="replace"),
        "cursor": cursor + len(data),
        "state": found.state,
        "more": more,
    }


@_tool(destructive=True)
def cancel(run: str, directory: str = ".") -> object:
    """End a run and all that it started."""
    return cowfs.open(directory).cancel(run)
