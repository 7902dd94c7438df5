"""The runner, which watches a detached command and saves its output. It outlives its caller and mountd."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from cowfs.client.arguments import PathLike
from cowfs.errors import CowfsError, Fault
from cowfs.execution.enclosure import Options
from cowfs.execution.process import check_command
from cowfs.execution.starting import start
from cowfs.home import Home
from cowfs.protocol import wire
from cowfs.protocol.requests import Address

# How many bytes are saved from the beginning and from the end of a long output.
_HEAD, _TAIL = 15 << 20, 1 << 20


class Order(Struct):
    home: Path
    address: Address
    command: list[bytes]
    timeout: float | None
    same_path: bool
    confine: bool
    env: dict[bytes, bytes]


def detach(address: Address, command: Sequence[PathLike], options: Options, timeout: float | None) -> str:
    """Start a runner for the command, and return the id of its run."""
    check_command(command)
    env = {os.fsencode(name): os.fsencode(value) for name, value in options.env.items()}
    words = list(map(os.fsencode, command))
    order = Order(Path(options.home.path), address, words, timeout, options.same_path, options.confine, env)
    report = subprocess.run(
        [sys.executable, "-P", "-m", "cowfs.execution.runner"],
        input=wire.encode(order),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ).stdout
    if not report:
        raise Fault("the process that was to run the command died", "try it without --detach")
    return wire.decode_reply(report[wire.HEADER_SIZE :], str)


def _save_output(pipe: int, path: str) -> None:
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
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in order.env.items()}
        options, command = Options(home, order.same_path, order.confine, env), map(os.fsdecode, order.command)
        try:
            execution = start(order.address, list(command), options, (nothing, output, output))
        except CowfsError as error:
            os.write(1, wire.frame_error(error))
            return
        saver = threading.Thread(target=_save_output, args=(reading, f"{home.run(execution.id)}.log"))
        saver.start()
        os.write(1, wire.frame_result(execution.id))
        os.dup2(nothing.fileno(), 1)
    with execution:
        execution.wait(order.timeout)
        execution.end()
        saver.join(5)
    os._exit(0)


if __name__ == "__main__":
    main()
