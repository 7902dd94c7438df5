"""The locks of places, and the gate that gc shuts."""

import time

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from cowfs.errors import Refused
from mountd.state.calls import CALL, Call
from mountd.state.locks import Locks


@pytest.fixture
def locks():
    return Locks(lambda name: name.split("+"))


async def visit(enter, seen, name, leave):
    async with enter():
        seen.append(name)
        await leave.wait()


async def test_those_who_wait_get_a_lock_in_order(locks, nursery):
    seen, leave = [], trio.Event()
    for number in range(5):
        nursery.start_soon(visit, lambda: locks.lock("a"), seen, number, leave)
        await wait_all_tasks_blocked()
    assert (seen, locks.taken) == ([0], {"a"})
    leave.set()
    await wait_all_tasks_blocked()
    assert (seen, locks.taken) == ([0, 1, 2, 3, 4], set())


async def test_a_task_may_take_its_own_lock_again(locks):
    async with locks.lock("a"):
        async with locks.lock("a", "b"):
            assert locks.taken == {"a", "b"}
        assert locks.taken == {"a"}


async def test_groups_that_share_roots_do_not_deadlock(locks, autojump_clock):
    async def work(group):
        async with locks.lock(group):
            assert locks.taken == {"a", "b"}
            await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = 100
        for group in ["a+b", "b+a"] * 3:
            nursery.start_soon(work, group)
    assert not nursery.cancel_scope.cancelled_caught


async def test_a_request_stops_waiting_at_its_deadline(locks, nursery, autojump_clock):
    nursery.start_soon(visit, lambda: locks.lock("b"), [], "other", trio.Event())
    await wait_all_tasks_blocked()
    CALL.set(Call("id", time.time() + 5))
    with pytest.raises(Refused, match="deadline"):
        async with locks.lock("a", "b"):
            pass
    assert locks.taken == {"b"}


async def test_gc_waits_for_operations_and_they_for_it(locks, nursery, autojump_clock):
    seen, first, gc, queued = [], trio.Event(), trio.Event(), trio.Event()
    for enter, name, leave in [
        (lambda: locks.lock("a"), "first", first),
        (locks.alone, "gc", gc),
        (lambda: locks.lock("b"), "second", first),
        (lambda: locks.queue("c"), "queued", queued),
    ]:
        nursery.start_soon(visit, enter, seen, name, leave)
        await trio.sleep(0.01)
    assert seen == ["first", "queued"]
    first.set()
    await trio.sleep(0.1)
    assert seen[2:] == ["gc"]
    gc.set()
    await trio.sleep(0.1)
    assert seen[3:] == ["second"]


async def test_gc_gives_up_on_an_operation_that_never_ends(locks, nursery, autojump_clock):
    nursery.start_soon(visit, locks.lock, [], "endless", trio.Event())
    await wait_all_tasks_blocked()
    with pytest.raises(Refused, match="no quiet moment"):
        async with locks.alone():
            pass
