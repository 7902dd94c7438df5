"""One lock for each root and workspace, a parent's always before its child's; and the gate that gc shuts."""

import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from weakref import WeakValueDictionary

import trio

from cowfs.errors import Refused
from mountd.calls import current_call

# Names and mount points are unique across parents. This lock is taken after any other.
NAMES = "names"
# How long gc keeps others waiting for a quiet moment, and how often it tries.
_GATE_WAIT, _GATE_TRIES = 1.0, 30


def queue_of(parent: str) -> str:
    """Publishes wait in line for this lock, before any other."""
    return f"queue {parent}"


@contextmanager
def within_the_deadline() -> Iterator[None]:
    """For waiting on other operations."""
    call = current_call()
    left = call.deadline - time.time() if call and call.deadline else math.inf
    with trio.move_on_after(max(left, 0)) as scope:
        yield
    if scope.cancelled_caught:
        raise Refused(
            "the deadline passed while it waited for another operation", "try again, or allow longer"
        )


class Locks:
    def __init__(self, parts: Callable[[str], Iterable[str]]) -> None:
        """Several roots have no lock but those of their `parts`."""
        self._parts = parts
        self._locks: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()
        # By name, since when.
        self.held: dict[str, float] = {}
        self.taken = trio.lowlevel.ParkingLot()
        # A task's children are inside with it, for as long as it is.
        self._pass: ContextVar[object] = ContextVar("pass", default=None)
        self._inside: set[object] = set()
        self._shut: trio.Event | None = None

    @asynccontextmanager
    async def hold(self, *places: str) -> AsyncIterator[None]:
        """Also keeps gc from deleting anything. Those that this task already holds are passed over."""
        async with self._through_the_gate(), self.queue(*places):
            yield

    @asynccontextmanager
    async def queue(self, *places: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for name in [part for place in places for part in sorted(self._parts(place))]:
                lock = self._locks.setdefault(name, trio.StrictFIFOLock())
                if lock.statistics().owner is not trio.lowlevel.current_task():
                    with within_the_deadline():
                        await stack.enter_async_context(lock)
                    self.held[name] = trio.current_time()
                    stack.callback(self.held.pop, name)
                    self.taken.unpark_all()
            yield

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """With no other operation under way. One caller at a time."""
        for _ in range(_GATE_TRIES):
            self._shut = trio.Event()
            try:
                with within_the_deadline(), trio.move_on_after(_GATE_WAIT):
                    while self._inside:
                        await trio.sleep(0.002)
                if not self._inside:
                    with self._admitted():
                        yield
                    return
            finally:
                self._shut.set()
                self._shut = None
            await trio.sleep(_GATE_WAIT)
        raise Refused("other operations leave gc no quiet moment", "try again later")

    @asynccontextmanager
    async def _through_the_gate(self) -> AsyncIterator[None]:
        while self._shut is not None and self._pass.get() not in self._inside:
            with within_the_deadline():
                await self._shut.wait()
        with self._admitted():
            yield

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        self._inside.add(own := object())
        token = self._pass.set(own)
        try:
            yield
        finally:
            self._pass.reset(token)
            self._inside.remove(own)
