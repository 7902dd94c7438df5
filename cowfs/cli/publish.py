"""Merge a workspace's changes into its parent. A conflict changes nothing, and gives exit code 1."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, at_a_terminal, change_lines, commit_lines, count
from cowfs.protocol.results import Published

EXAMPLE = "cowfs publish try"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the workspace you are in")
    parser.add_argument("--dry-run", action="store_true", help="only list what would change")
    parser.add_argument(
        "--branch", metavar="B", help="hand its commits and work over as this branch, not as files"
    )


def run(arguments: Namespace, out: Output) -> None:
    (_files if arguments.branch is None else _branch)(arguments, out)


def _branch(arguments: Namespace, out: Output) -> None:
    with out.progress("making the branch"):
        done = (
            cowfs.open().workspace(arguments.name).publish_branch(arguments.branch, dry_run=arguments.dry_run)
        )
    out.result(done, commit_lines(done.commits))
    out.warn(done.warnings)
    if done.commits:
        verb = "would have" if arguments.dry_run else "has"
        out.note(f"the branch {done.branch} {verb} {count(len(done.commits), 'commit')} from {done.name}")
    else:
        out.note(f"{done.name} has nothing to publish")


def _files(arguments: Namespace, out: Output) -> None:
    try:
        done = _publish(arguments, out)
    except cowfs.Held as held:
        if arguments.dry_run or not at_a_terminal():
            raise
        from cowfs.cli.approve import ask

        if not ask(held.plan, out):
            raise cowfs.Held("you refused the publish", "nothing was changed", held.plan) from None
        done = _publish(arguments, out)
    out.result(done, change_lines(done.changes))
    out.warn(done.warnings)
    if done.changes:
        verb = "would publish" if arguments.dry_run else "published"
        out.note(f"{verb} {count(len(done.changes), 'file')} from {done.name}")
    else:
        out.note(f"{done.name} has nothing to publish")
    if done.ignored_left:
        out.note(f"left {count(done.ignored_left, 'changed ignored file')} in the workspace")
    if done.commits_left:
        out.note(f"left {count(len(done.commits_left), 'commit')} behind; --branch hands commits over:")
        out.note("\n".join(f"  {line}" for line in commit_lines(done.commits_left)))
    out.how_to_undo(done.operation)


def _publish(arguments: Namespace, out: Output) -> Published:
    with out.progress("publishing"):
        return cowfs.open().workspace(arguments.name).publish(dry_run=arguments.dry_run)
