"""Record the present state of a workspace, or of the root, and print the generation's id."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = 'cowfs capture try -m "tests pass"'


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace or root you are in")
    parser.add_argument("-m", "--message", default="", metavar="TEXT", help="a note for the log")


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("capturing"):
        generation = cowfs.open().workspace(arguments.name).capture(arguments.message)
    out.result({"generation": generation}, [generation])
