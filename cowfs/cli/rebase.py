"""Merge the parent's changes into a workspace. Conflicts get markers in its files, and exit code 1."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, change_lines, count

EXAMPLE = "cowfs rebase try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace you are in")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--continue", dest="resolved", action="store_true", help="the conflicts are resolved")
    step.add_argument("--abort", action="store_true", help="take a conflicted rebase back; other edits stay")


def run(arguments: Namespace, out: Output) -> None:
    workspace = cowfs.open().workspace(arguments.name)
    with out.progress("rebasing"):
        if arguments.resolved:
            done = workspace.continue_rebase()
        else:
            done = workspace.abort_rebase() if arguments.abort else workspace.rebase()
    out.result(done, change_lines(done.changes))
    out.warn(done.warnings)
    if arguments.resolved:
        out.note(f"the conflicts of {done.name} are resolved")
    elif not done.operation:
        out.note(f"{done.name} is up to date")
    else:
        verb = "took back the rebase of" if arguments.abort else "rebased"
        out.note(f"{verb} {done.name}: {count(len(done.changes), 'file')} changed")
        out.how_to_undo(None if arguments.abort else done.operation)
