"""Test this platform on real mounts in a scratch directory, and write the receipt that `doctor` reads.

The exit code is 1 if any case fails.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from cowfs.cli.output import Output
from cowfs.client.connection import prepare
from cowfs.diagnostics.receipt import CASES, Case, Receipt
from cowfs.errors import Fault, Refused
from cowfs.home import Home
from cowfs.paths import show

EXAMPLE = "cowfs qualify --output receipt.json"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", help="also write the receipt here")
    parser.add_argument(
        "--case",
        action="append",
        choices=CASES,
        metavar="NAME",
        help="run only this case; doctor will not see it",
    )


def run(arguments: Namespace, out: Output) -> int:
    home, names = Home.find(), arguments.case or CASES
    output = Path(arguments.output) if arguments.output else None
    if output and (output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK)):
        raise Refused(
            f"cannot write {show(output)}", "give --output a file in a directory that you can write"
        )
    if not arguments.case:
        prepare(home)
    receipt = None
    # The cases are a package of their own, which prints a line for each and then the receipt.
    command = [sys.executable, "-P", "-m", "qualification", *names]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as cases:
        for number, line in enumerate(cases.stdout or (), 1):
            if number > len(names):
                receipt = msgspec.json.decode(line, type=Receipt)
                continue
            case = msgspec.json.decode(line, type=Case)
            out.note(f"[{number:2}/{len(names)}] {case.status}  {case.name}  {case.reason}".rstrip())
    if receipt is None:
        raise Fault("the cases did not run to their end", "see the messages above")
    text = msgspec.json.format(msgspec.json.encode(receipt)) + b"\n"
    written = [*([] if arguments.case else [Path(home.receipt)]), *([output] if output else [])]
    for path in written:
        path.write_bytes(text)
    summary = f"{len(receipt.coverage)} of {len(names)} cases passed"
    out.result(receipt, [summary + (f"; the receipt is in {show(written[-1])}" if written else "")])
    return 0 if all(case.status == "passed" for case in receipt.cases) else 1
