"""Print JSON lines: a snapshot of the root's workspaces, then each event in order, until `daemon stop`."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs watch | jq -r .kind"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--since", type=int, metavar="REV", help="go on after this revision, with no snapshot"
    )


def run(arguments: Namespace, out: Output) -> None:
    out.json = True
    for notice in cowfs.open().watch(arguments.since):
        out.result(notice)
