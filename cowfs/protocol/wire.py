"""A message is its length in four bytes, then msgpack. A connection carries one request and its reply."""

import os
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from cowfs.errors import Conflicted, CowfsError, Fault, Held, Refused
from cowfs.protocol.results import Conflict

T = TypeVar("T")

HEADER_SIZE = 4
MAX_MESSAGE = 1 << 30


class Stopping(Fault):
    """mountd is on its way out and did not take the request."""


class Failure(msgspec.Struct):
    kind: Literal["refused", "conflicted", "held", "fault", "stopping"]
    cause: str
    hint: str
    conflicts: list[Conflict] = []
    operation: str | None = None
    plan: str = ""


class _Reply(msgspec.Struct):
    result: msgspec.Raw
    failure: Failure | None = None


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message, enc_hook=os.fsencode)
    if len(body) > MAX_MESSAGE:
        raise Refused("the answer would be larger than 1 GiB", "ask for fewer paths")
    return len(body).to_bytes(HEADER_SIZE) + body


def decode(body: bytes | bytearray | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.msgpack.decode(body, type=kind, dec_hook=lambda _, path: Path(os.fsdecode(path)))


def frame_result(result: object) -> bytes:
    return frame({"result": result})


def frame_error(error: CowfsError) -> bytes:
    cause, hint = (text.encode(errors="backslashreplace").decode() for text in (error.cause, error.hint))
    if isinstance(error, Conflicted):
        failure = Failure("conflicted", cause, hint, error.conflicts, error.operation)
    elif isinstance(error, Held):
        failure = Failure("held", cause, hint, plan=error.plan)
    elif isinstance(error, Refused):
        failure = Failure("refused", cause, hint)
    else:
        failure = Failure("stopping" if isinstance(error, Stopping) else "fault", cause, hint)
    return frame({"result": None, "failure": failure})


def decode_reply(body: bytes | bytearray, kind: type[T]) -> T:
    """The result, or the failure raised as its exception."""
    reply = decode(body, _Reply)
    failure = reply.failure
    if failure is None:
        return decode(reply.result, kind)
    if failure.kind == "conflicted":
        raise Conflicted(failure.cause, failure.hint, failure.conflicts, failure.operation)
    if failure.kind == "held":
        raise Held(failure.cause, failure.hint, failure.plan)
    raise {"refused": Refused, "stopping": Stopping, "fault": Fault}[failure.kind](
        failure.cause, failure.hint
    )
