"""The API's recorded runs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cowfs import client
from cowfs.errors import Fault, Refused
from cowfs.home import Home
from cowfs.protocol import requests, results, wire


def detach(
    home: Home,
    address: requests.Address,
    command: Sequence[str | os.PathLike[str]],
    timeout: float | None,
    same_path: bool,
    confine: bool,
    env: Mapping[str, str],
) -> str:
    from cowfs.execution.process import check_command
    from cowfs.execution.runner import Order

    check_command(command)
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    order = Order(
        Path(home.path), address, list(map(os.fsencode, command)), timeout, same_path, confine, variables
    )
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


def wait(
    home: Home, address: requests.Address, ids: Sequence[str], *, first: bool, timeout: float | None
) -> results.Waited:
    if isinstance(ids, str) or not ids:
        raise Refused("runs are a list of one or more ids", "`cowfs runs` lists them")
    deadline, pause = None if timeout is None else time.monotonic() + timeout, 0.005
    while True:
        runs = client.call(home, requests.ListRuns(address, list(ids)), results.Runs).runs
        is_over = (any if first else all)(run.state != "running" for run in runs)
        if is_over or (deadline is not None and time.monotonic() >= deadline):
            return results.Waited(runs, not is_over, {run.id: _size(home, run.id) for run in runs})
        time.sleep(pause := min(1.5 * pause, 0.1))


def logs(home: Home, address: requests.Address, id: str, cursor: int) -> Iterator[results.Output]:
    if cursor < 0:
        raise Refused(f"the cursor is {cursor}", "give 0, or the one that the last call returned")
    while True:
        (run,) = wait(home, address, [id], first=True, timeout=0).runs
        data = b""
        if cursor < _size(home, id):
            with open(f"{home.run(id)}.log", "rb") as file:
                file.seek(cursor)
                data = file.read()
        yield results.Output(data, cursor := cursor + len(data), run.state)
        if run.state != "running":
            return
        time.sleep(0.05)


def _size(home: Home, id: str) -> int:
    path = f"{home.run(id)}.log"
    return os.path.getsize(path) if os.path.exists(path) else 0
