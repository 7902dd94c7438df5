"""What agents are told."""

from cowfs.errors import Conflicted, CowfsError
from cowfs.paths import show
from cowfs.protocol.requests import Address, GetDiff, GetStatus, Publish
from mountd.context import Context
from mountd.hosts.events import Event
from mountd.operations.diff import diff
from mountd.operations.publish import publish
from mountd.operations.status import status
from mountd.records import Workspace, as_path

_LINES = 15


def guidance_for_the_top(event: Event) -> str:
    return (
        "cowfs gives each subagent a private copy of this checkout, with its uncommitted and ignored files. "
        "Name files to them by relative paths. Their edits are not here until you publish them: "
        f"`{event.cowfs} agents` lists their workspaces, `{event.cowfs} diff NAME` shows one's changes, "
        f"`{event.cowfs} publish NAME` merges them into your files, and "
        f"`{event.cowfs} discard NAME` drops them."
    )


def left_over(event: Event, workspaces: list[Workspace]) -> str:
    names = ", ".join(each.name for each in workspaces[-_LINES:])
    more = f" and {len(workspaces) - _LINES} more" * (len(workspaces) > _LINES)
    return f"\nThese workspaces have unpublished work: {names}{more}. Tell the user." if names else ""


async def guidance_for_a_subagent(ctx: Context, event: Event, workspace: Workspace) -> str:
    original = show(ctx.lineage.place(workspace.parent).path)
    text = (
        f"You work in {show(workspace.path)}, a private copy of {original} with its dependencies. "
        "Use relative paths, and leave the original alone. You need not commit: your parent publishes your "
        "changes when you are done, and its own changes may arrive between your tool calls. "
    )
    if event.host == "claude-code":
        text += f"Run final tests as `{event.cowfs} exec {workspace.name} -- CMD`, so that it sees them. "
    return (
        text + f"For subagents of your own, use `{event.cowfs} diff NAME` and `{event.cowfs} publish NAME`."
    )


async def report(ctx: Context, event: Event, workspace: Workspace) -> str:
    name, cowfs, address = workspace.name, event.cowfs, Address(as_path(b"/"), id=workspace.id)
    lines = [f"cowfs: the subagent in the workspace {name} has stopped."]
    try:
        state, stat = (
            await status(ctx, GetStatus(address)),
            await diff(ctx, GetDiff(address, "stat", None, [])),
        )
        *files, total = stat.patch.decode(errors="replace").splitlines() or [""]
        lines += ["Its changes are not in your files yet:", *files[:_LINES], total] if files else []
        lines += [] if files else ["It changed no source file."]
        lines += ["Runs on exactly this state:", *map(str, state.runs)] if state.runs else []
        lines += [] if state.runs or not files else ["No test run is recorded for this state."]
        if state.ignored_changed:
            lines.append(
                f"It changed {state.ignored_changed} ignored files, which a plain publish leaves there."
            )
        if only_in_git := [str(each) for each in state.git_work if not each.checked_out]:
            lines.append(f"It has {', '.join(only_in_git[:_LINES])}, which a publish does not carry.")
        if state.lost:
            lines.append(f"It lost {len(state.lost)} ignored files; see `{cowfs} status {name}`.")
        await publish(ctx, Publish(address, dry_run=True))
    except Conflicted as error:
        lines.append(
            "It conflicts with your files in: " + ", ".join(show(c.path) for c in error.conflicts[:_LINES])
        )
        lines.append(f"To resolve that here: `{cowfs} git merge agents/{name}`")
    except CowfsError as error:
        lines.append(f"Note: {error.cause}; {error.hint}.")
    commands = {"Inspect": f"diff {name}", "Publish": f"publish {name}", "Discard": f"discard {name}"}
    return "\n".join([*lines, *(f"{verb}: `{cowfs} {words}`" for verb, words in commands.items())])
