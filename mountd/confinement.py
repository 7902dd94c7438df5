"""What a request from inside a sandbox may do: nothing outside its own workspace and those below."""

from msgspec.structs import replace

from cowfs.errors import Refused
from cowfs.protocol import requests
from mountd.context import Context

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


def confine(ctx: Context, request: requests.Request, id: str) -> requests.Request:
    own = ctx.lineage.workspace(id)
    inside = {id, *(each.id for each in ctx.lineage.below(own))}

    def is_inside(text: str | None) -> bool:
        found = ctx.lineage.named([ctx.lineage.root_of(own)], text or "")
        generation = ctx.history.find(own, text or "")
        named = [*([found.id] if found else []), *([generation.place] if generation else [])]
        return text is None or (bool(named) and inside.issuperset(named))

    allowed = True
    match request:
        case requests.Fork():
            allowed = not (request.at or request.allow_other or request.keep_all) and is_inside(
                request.source
            )
        case requests.GetDiff():
            allowed = is_inside(request.against)
        case requests.Restore():
            allowed = is_inside(request.generation)
        case requests.Undo():
            operation = ctx.history.find_operation(own, request.operation or "")
            allowed = operation is not None and operation.target in inside
    if not (allowed and isinstance(request, _ALLOWED)) or request.address.is_root:
        raise Refused(
            f"a command that is confined to {own.name} cannot do that", "run it outside the sandbox"
        )
    return replace(request, address=replace(request.address, confined=id, more_roots=(), pid=None))
