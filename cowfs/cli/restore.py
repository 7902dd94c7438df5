"""Put a workspace's source files, or only the paths after --, back to a generation."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, change_lines, count

EXAMPLE = "cowfs restore try c7a0bab4ec28 -- src"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("generation", metavar="GEN")
    parser.set_defaults(rest=[])


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("restoring"):
        done = cowfs.open().workspace(arguments.name).restore(arguments.generation, arguments.rest)
    out.result(done, change_lines(done.changes))
    out.warn(done.warnings)
    out.note(f"restored {count(len(done.changes), 'file')} in {done.name}")
    out.how_to_undo(done.operation)
