"""Print a workspace's mount path."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = 'cd "$(cowfs path try)"'


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace you are in")


def run(arguments: Namespace, out: Output) -> None:
    located = cowfs.open().workspace(arguments.name).locate()
    out.result(located, [str(located.mount)])
    if located.state == "unmounted":
        out.note(f"{located.name} is not mounted; `cowfs mount {located.name}` brings it back")
