"""Merge a workspace's changes into its parent. A conflict changes nothing, and gives exit code 1."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, change_lines, commit_lines, count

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
    with out.progress("publishing"):
        done = cowfs.open().workspace(arguments.name).publish(dry_run=arguments.dry_run)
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
    if done.parent_before:
        out.note(f"`cowfs fork --from {done.parent_before[:12]}` mounts the parent's files as they were")
