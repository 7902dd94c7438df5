"""Stop serving a workspace. Nothing is lost: `cowfs mount` brings it back."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs unmount try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--force", action="store_true", help="even while it is in use")


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("unmounting"):
        located = cowfs.open().workspace(arguments.name).unmount(force=arguments.force)
    out.result(located)
    out.note(f"unmounted {located.name}")
