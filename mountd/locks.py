"""One lock for each root and workspace. Always take a parent's before its child's."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

import trio

# Names and mount points are unique across parents. This lock is taken after any other.
NAMES = "names"


def queue_of(parent: str) -> str:
    """Publishes wait in line for this lock, before any other."""
    return f"queue {parent}"


class Locks:
    def __init__(self, parts: Callable[[str], Iterable[str]]) -> None:
        """Several roots have no lock but those of their `parts`."""
        self._parts = parts
        self._locks: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, *places: str) -> AsyncIterator[None]:
        """Those that this task already holds are passed over."""
        async with AsyncExitStack() as stack:
            for name in [part for place in places for part in sorted(self._parts(place))]:
                lock = self._locks.setdefault(name, trio.StrictFIFOLock())
                if lock.statistics().owner is not trio.lowlevel.current_task():
                    await stack.enter_async_context(lock)
            yield
