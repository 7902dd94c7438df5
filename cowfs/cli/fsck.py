"""Verify every hash and reference in the state directory. The exit code is 1 if anything is damaged."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, count

EXAMPLE = "cowfs fsck"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--repair", action="store_true", help="set aside what is damaged, and say how to get at the rest"
    )


def run(arguments: Namespace, out: Output) -> int:
    with out.progress("verifying"):
        checked = cowfs.fsck(repair=arguments.repair)
    out.result(checked, [*checked.repairs, *checked.problems])
    out.note(f"verified {count(checked.objects, 'object')}: {count(len(checked.problems), 'problem')}")
    if checked.problems and not arguments.repair:
        out.note("`cowfs fsck --repair` sets aside what is damaged, and deletes nothing")
    return 0 if checked.ok else 1
