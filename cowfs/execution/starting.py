"""Starting a command in a workspace as a run, which mountd records."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from cowfs.client.arguments import PathLike
from cowfs.client.connection import NotRunning, call
from cowfs.execution.enclosure import Options
from cowfs.execution.process import Execution, check_command
from cowfs.home import Home
from cowfs.protocol import requests

_NOT_STARTED = 125


def start(
    address: requests.Address, command: Sequence[PathLike], options: Options, stdio: Sequence[IO[Any] | None]
) -> Execution:
    check_command(command)
    words = [os.fsencode(word).decode(errors="replace") for word in command]
    enclosure = call(options.home, requests.Enclose(address, words, options.confine))
    finish = partial(_finish, options.home, enclosure.run)
    try:
        return Execution(enclosure, options, command, stdio, finish)
    except BaseException:
        finish(_NOT_STARTED, False)
        raise


def _finish(home: Home, run: str, code: int, timed_out: bool) -> None:
    try:
        call(home, requests.FinishRun(run, code, timed_out), start=False)
    except NotRunning:
        # Leave the exit code for the next mountd. Starting one would undo a `daemon stop`.
        Path(f"{home.run(run)}.exit").write_text(f"{code} {int(timed_out)}")
