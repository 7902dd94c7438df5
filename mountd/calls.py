"""The request that a task is working on, and its answer, which is stored with its effect."""

import time
from contextvars import ContextVar
from dataclasses import dataclass

import msgspec

from cowfs.errors import CowfsError, Refused
from cowfs.protocol import wire
from cowfs.store.store import Store, Table, Write


@dataclass
class Call:
    id: str
    deadline: float | None
    # Tasks that it leaves running in the background are no part of it.
    is_over: bool = False


class Answer(msgspec.Struct, frozen=True):
    framed: bytes
    # Whose plan must be finished before it is true.
    place: str
    time: float


CALL: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call | None:
    call = CALL.get()
    return call if call and not call.is_over else None


def check_deadline() -> None:
    call = current_call()
    if call and call.deadline and time.time() > call.deadline:
        raise Refused("the deadline passed before it was done", "try again, or allow longer")


def answer(result: object, place: str) -> list[Write]:
    """To commit with the change, so that a retry after a crash gets this and does not run again."""
    if (call := current_call()) is None:
        return []
    framed = wire.frame_error(result) if isinstance(result, CowfsError) else wire.frame_result(result)
    return [(Table.ANSWERS, call.id.encode(), msgspec.msgpack.encode(Answer(framed, place, time.time())))]


def no_answer() -> list[Write]:
    """For a change that is taken back."""
    return [(table, key, None) for table, key, _ in answer(None, "")]


def stored_answer(store: Store, id: str) -> Answer | None:
    data = store.record(Table.ANSWERS, id.encode())
    return msgspec.msgpack.decode(data, type=Answer) if data else None
