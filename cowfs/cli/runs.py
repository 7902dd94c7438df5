"""List the commands that ran, or still run, under `exec`: here and in the workspaces below, oldest first."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs runs try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace or root you are in")


def run(arguments: Namespace, out: Output) -> None:
    runs = cowfs.open().workspace(arguments.name).runs()
    out.result({"runs": runs}, map(str, runs))
