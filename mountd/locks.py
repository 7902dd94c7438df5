"""One lock for each root and workspace. Always take a parent's before its child's."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

import trio

# Names and mount points are unique across parents. This lock is taken after any other.
NAMES = "names"


class Locks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, *places: str) -> AsyncIterator[None]:
        """Those that this task already holds are passed over."""
        async with AsyncExitStack() as stack:
            for place in places:
                lock = self._locks.setdefault(place, trio.Lock())
                if lock.statistics().owner is not trio.lowlevel.current_task():
                    await stack.enter_async_context(lock)
            yield
