"""Merge the parent's changes into a workspace. Conflicts get markers in its files, and exit code 1."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, change_lines, count
from cowfs.protocol.results import Resolved

EXAMPLE = "cowfs rebase try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace you are in")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--ignored", action="store_true", help="also take the parent's ignored files")
    step.add_argument("--continue", dest="resolved", action="store_true", help="the conflicts are resolved")
    step.add_argument("--abort", action="store_true", help="take a conflicted rebase back; other edits stay")


def run(arguments: Namespace, out: Output) -> None:
    workspace = cowfs.open().workspace(arguments.name)
    if arguments.resolved or arguments.abort:
        report_resolved(
            workspace.abort_rebase() if arguments.abort else workspace.continue_rebase(), "rebase", out
        )
        return
    with out.progress("rebasing"):
        done = workspace.rebase(ignored=arguments.ignored)
    out.result(done, change_lines(done.changes))
    out.warn(done.warnings)
    changed = count(len(done.changes), "file")
    out.note(f"rebased {done.name}: {changed} changed" if done.operation else f"{done.name} is up to date")
    out.how_to_undo(done.operation)


def report_resolved(done: Resolved, verb: str, out: Output) -> None:
    out.result(done, change_lines(done.changes))
    out.warn(done.warnings)
    if done.operation:
        out.note(f"took back the {verb} in {done.name}: {count(len(done.changes), 'file')} changed")
        out.note(f"`cowfs fork --from {done.generation[:12]}` has the files as they were just now")
    else:
        out.note(f"the conflicts in {done.name} are resolved")
