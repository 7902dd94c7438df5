"""A transaction's records, memory and the watchers' feed change together, and only by a commit."""

import pytest
from msgspec.structs import replace

from cowfs.errors import DiskFull
from cowfs.protocol import wire
from cowfs.protocol.requests import Address, Watch
from mountd.operations.watch import watch
from mountd.state import record_copies
from mountd.state.calls import CALL, Call
from mountd.state.lineage import Lineage
from mountd.state.owners import owner_of
from mountd.state.records import Operation, Session
from mountd.state.tables import ANSWERS, SESSIONS, WORKSPACES
from tests.support.daemon import fork


def all_kinds_of_change(ctx, workspace):
    CALL.set(Call("request", None))
    change = ctx.transactions.begin(replace(workspace, mounted=False))
    change.log(workspace, "restore", "op")
    change.record(workspace, Operation("op", "restore", workspace.id, []))
    change.put(SESSIONS, "key", Session("key", workspace.root, owner_of(1), 0))
    change.answer("done", workspace.id)
    return change


def what_is_seen(ctx, workspace, revision):
    answer = ANSWERS.get(ctx.store, "request")
    return {
        "unmounted in memory": not ctx.lineage.workspace(workspace.id).mounted,
        "unmounted on the disk": not Lineage(ctx.home, ctx.store).workspace(workspace.id).mounted,
        "unmounted in the copy": not record_copies.read(ctx.home, workspace.id).mounted,
        "logged": ctx.history.events(workspace)[0].kind == "restore",
        "operation": bool(ctx.history.find_operation(workspace, "op")),
        "session": bool(ctx.sessions.get("key")),
        "answer": bool(answer) and wire.decode_reply(answer.framed[wire.HEADER_SIZE :], str) == "done",
        "heard": [each.kind for each in ctx.feed.since(revision, {workspace.root})] == ["unmount", "restore"],
    }


async def test_everything_changes_at_the_commit(ctx, checkout):
    workspace = await fork(ctx, checkout.root)
    change, revision = all_kinds_of_change(ctx, workspace), ctx.feed.revision
    assert not any(what_is_seen(ctx, workspace, revision).values())
    await change.commit()
    assert all(what_is_seen(ctx, workspace, revision).values())
    assert ctx.history.find(workspace, ctx.history.events(workspace)[0].generation).tree == workspace.tree


async def test_a_commit_that_fails_changes_nothing(ctx, checkout, monkeypatch):
    def full(writes):
        raise DiskFull

    workspace = await fork(ctx, checkout.root)
    change, revision = all_kinds_of_change(ctx, workspace), ctx.feed.revision
    with monkeypatch.context() as patch, pytest.raises(DiskFull):
        patch.setattr(ctx.store, "commit", full)
        await change.commit()
    await ctx.transactions.save()
    assert not any(what_is_seen(ctx, workspace, revision).values()) and ctx.feed.revision == revision


async def test_watchers_can_be_told_later(ctx, checkout):
    workspace = await fork(ctx, checkout.root)
    change, revision = all_kinds_of_change(ctx, workspace), ctx.feed.revision
    await change.commit(announce=False)
    assert ctx.feed.revision == revision
    change.announce()
    assert all(what_is_seen(ctx, workspace, revision).values())


async def test_a_deleted_record_is_not_taken_for_damage(ctx, checkout):
    workspace, change = await fork(ctx, checkout.root), ctx.transactions.begin()
    change.put(WORKSPACES, workspace.id, None)
    await change.commit()
    assert ctx.lineage.workspaces() == [] and Lineage(ctx.home, ctx.store).damaged == {}


async def test_a_watcher_that_falls_behind_gets_a_new_snapshot(ctx, checkout):
    workspace = await fork(ctx, checkout.root)
    request = Watch(Address(checkout.root), ctx.feed.revision)
    for _ in range(4096):
        ctx.feed.add(workspace.root, "capture", "w")
    assert len((await watch(ctx, request)).notices) == 4096
    ctx.feed.add(workspace.root, "capture", "w")
    overflow, snapshot = (await watch(ctx, request)).notices
    assert (overflow.kind, [each.name for each in snapshot.agents]) == ("overflow", ["w"])
