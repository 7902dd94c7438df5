"""Wait for runs to end. The exit code is 0 if those that ended passed, else 1; or 124 after the timeout."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, seconds

EXAMPLE = "cowfs wait 5d0c9e1b7a42 --timeout 60"
_TIMED_OUT = 124


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--any", action="store_true", help="only until one of them has ended")
    parser.add_argument("--timeout", type=seconds, metavar="S", help="give up after S seconds; they go on")


def run(arguments: Namespace, out: Output) -> int:
    with out.progress("waiting"):
        waited = cowfs.open().wait(arguments.runs, any=arguments.any, timeout=arguments.timeout)
    out.result(waited, map(str, waited.runs))
    if not waited.timed_out:
        return 0 if all(each.state in ("passed", "running") for each in waited.runs) else 1
    for id in (each.id for each in waited.runs if each.state == "running"):
        out.note(f"`cowfs logs {id} --cursor {waited.cursors[id]}` goes on from here")
    return _TIMED_OUT
