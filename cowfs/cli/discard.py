"""Move a workspace and its descendants to the trash. Their last state is captured first."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs discard try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--force", action="store_true", help="even while it is in use")


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("discarding"):
        done = cowfs.open().workspace(arguments.name).discard(force=arguments.force)
    out.result(done)
    out.warn(done.warnings)
    out.note(f"discarded {', '.join(done.generations)}")
    for line in done.unpublished:
        out.note(f"not published: {line}")
    out.how_to_undo(done.operation)
