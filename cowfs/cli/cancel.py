"""End a run and all that it started: SIGTERM, and SIGKILL two seconds later."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs cancel 5d0c9e1b7a42"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")


def run(arguments: Namespace, out: Output) -> None:
    cancelled = cowfs.open().cancel(arguments.run)
    out.result(cancelled, [str(cancelled)])
