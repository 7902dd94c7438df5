"""The request that a task is working on, its deadline, and running work off the event loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import ParamSpec, TypeVar

import trio

from cowfs.errors import Refused
from cowfs.protocol.streams import explain

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Call:
    id: str
    deadline: float | None
    # Set when the request ends, so that its background tasks no longer count as part of it.
    is_over: bool = False


CALL: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call | None:
    call = CALL.get()
    return call if call and not call.is_over else None


def check_deadline() -> None:
    call = current_call()
    if call and call.deadline and time.time() > call.deadline:
        raise Refused("the deadline passed before it was done", "try again, or allow longer")


@contextmanager
def logging_failure(what: str) -> Iterator[None]:
    """Log an exception of background work and go on, since it would otherwise end mountd."""
    try:
        yield
    except Exception as error:
        logging.warning("cannot %s: %s", what, explain(error))


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run something that blocks, so that mountd goes on answering meanwhile."""
    return await trio.to_thread.run_sync(partial(work, *args, **kwargs))
