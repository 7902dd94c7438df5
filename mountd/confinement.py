"""What a request from a sandbox may do: mountd runs no command for it, takes no root and no mount point."""

from typing import Any

from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.protocol import requests
from mountd.context import Context
from mountd.records import Place

# In place of a workspace's door.
MAILBOX = "mailbox"
_ALLOWED = (
    requests.Capture,
    requests.Discard,
    requests.Fork,
    requests.GetDiff,
    requests.GetLog,
    requests.GetMerging,
    requests.GetStatus,
    requests.ListAgents,
    requests.Locate,
    requests.Own,
    requests.Publish,
    requests.Rebase,
    requests.Resolve,
    requests.Restore,
    requests.Undo,
)


async def confine(ctx: Context, request: requests.Request[Any], door: str) -> requests.Request[Any]:
    """Through a door it stays in that workspace and those below it; by mailbox, in a session's root."""
    refusal = Refused("a command in this sandbox cannot do that", "run it outside the sandbox")
    by_mailbox = door == MAILBOX
    more = (requests.ListRuns, requests.Mount, requests.Unmount, requests.Watch) if by_mailbox else ()
    if not isinstance(request, _ALLOWED + more) or not isinstance(request, requests.Addressed):
        raise refusal
    if request.address.is_root or (by_mailbox and isinstance(request, requests.Own)):
        raise refusal
    address = replace(
        request.address, confined=None if by_mailbox else door, sandboxed=True, more_roots=(), pid=None
    )
    place = await ctx.addresses.find(address)
    top = ctx.lineage.root_of(place) if by_mailbox else ctx.lineage.workspace(door)
    sessions = {session.root for session in ctx.sessions.all() if session.is_live}
    if by_mailbox and sessions and sessions.isdisjoint(ctx.lineage.part_ids(top.id)):
        raise refusal
    if not _stays_inside(ctx, request, top):
        raise refusal
    return replace(request, address=address)


def _stays_inside(ctx: Context, request: requests.Request[Any], top: Place) -> bool:
    inside = {top.id, *(each.id for each in ctx.lineage.below(top))}

    def is_inside(text: str | None, *, by_name: bool = False) -> bool:
        found = ctx.lineage.named([ctx.lineage.root_of(top)], text or "") if by_name else None
        generation = ctx.history.find(top, text or "")
        named = [*([found.id] if found else []), *([generation.place] if generation else [])]
        return text is None or (bool(named) and (top.id == top.root or inside.issuperset(named)))

    match request:
        case requests.Fork():
            return not (request.at or request.allow_other or request.keep_all) and is_inside(request.source)
        case requests.Mount():
            return request.at is None
        case requests.GetDiff():
            return is_inside(request.against, by_name=True)
        case requests.Restore():
            return is_inside(request.generation)
        case requests.Undo():
            operation = ctx.history.find_operation(top, request.operation or "")
            return operation is not None and operation.target in inside
    return True
