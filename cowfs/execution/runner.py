"""The process that stays with a detached command, and keeps its output. It outlives its caller and mountd."""

import os
import sys
import threading
from pathlib import Path

from msgspec import Struct

from cowfs import Workspace
from cowfs.errors import CowfsError
from cowfs.home import Home
from cowfs.protocol import wire
from cowfs.protocol.requests import Address

# Of more output than that, the beginning and the end are kept.
_HEAD, _TAIL = 15 << 20, 1 << 20


class Order(Struct):
    home: Path
    address: Address
    command: list[bytes]
    timeout: float | None
    same_path: bool
    confine: bool
    env: dict[bytes, bytes]


def _keep(pipe: int, path: str) -> None:
    left, tail, dropped = _HEAD, b"", 0
    with open(path, "ab", buffering=0) as file:
        while chunk := os.read(pipe, 1 << 20):
            try:
                written = file.write(chunk[:left])
            except OSError:
                written = left = 0
            left, tail = left - written, tail + chunk[written:]
            dropped, tail = dropped + max(len(tail) - _TAIL, 0), tail[-_TAIL:]
        if tail:
            file.write(b"\n[cowfs left out %d bytes]\n" % dropped * bool(dropped) + tail)


def main() -> None:
    order = wire.decode(sys.stdin.buffer.read(), Order)
    if os.fork():
        os._exit(0)
    home, (reading, writing) = Home(str(order.home)), os.pipe()
    with open(os.devnull, "r+b") as nothing, open(writing, "wb") as output:
        try:
            execution = Workspace(home, order.address).start(
                list(map(os.fsdecode, order.command)),
                same_path=order.same_path,
                confine=order.confine,
                env={os.fsdecode(name): os.fsdecode(value) for name, value in order.env.items()},
                stdio=(nothing, output, output),
            )
        except CowfsError as error:
            os.write(1, wire.frame_error(error))
            return
        keeper = threading.Thread(target=_keep, args=(reading, f"{home.run(execution.id)}.log"))
        keeper.start()
        os.write(1, wire.frame_result(execution.id))
        os.dup2(nothing.fileno(), 1)
    with execution:
        execution.wait(order.timeout)
        execution.end()
        keeper.join(5)
    os._exit(0)


if __name__ == "__main__":
    main()
