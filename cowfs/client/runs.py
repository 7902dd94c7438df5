"""Waiting for runs, and reading their output."""

import os
import time
from collections.abc import Iterator, Sequence

from cowfs.client.connection import call
from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.protocol import requests, results


def wait(
    home: Home, address: requests.Address, ids: Sequence[str], *, first: bool, timeout: float | None
) -> results.Waited:
    if isinstance(ids, str) or not ids:
        raise Refused("runs are a list of one or more ids", "`cowfs runs` lists them")
    deadline, pause = None if timeout is None else time.monotonic() + timeout, 0.005
    while True:
        runs = call(home, requests.ListRuns(address, list(ids))).runs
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
