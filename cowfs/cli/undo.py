"""Take a publish, rebase, restore or discard back. Edits made since then stay."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, at_a_terminal, change_lines

EXAMPLE = "cowfs undo 14bf118caa95"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "operation", nargs="?", metavar="OP", help="default at a terminal: the root's last one"
    )


def run(arguments: Namespace, out: Output) -> None:
    # The root's last operation may be another agent's.
    if arguments.operation is None and not at_a_terminal():
        raise cowfs.Refused("no operation was named", "give the id that it printed; `cowfs log` has it too")
    with out.progress("undoing"):
        done = cowfs.open().undo(arguments.operation)
    out.result(done, change_lines(done.changes))
    out.note(
        f"undid what git did in {done.name}"
        if done.kind == "git"
        else f"undid the {done.kind} of {done.name}"
    )
