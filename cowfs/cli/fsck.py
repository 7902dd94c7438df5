"""Verify every hash and reference in the state directory. The exit code is 1 if anything is damaged."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, count

EXAMPLE = "cowfs fsck"


def configure(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace, out: Output) -> int:
    with out.progress("verifying"):
        checked = cowfs.fsck()
    out.result(checked, checked.problems)
    out.note(f"verified {count(checked.objects, 'object')}: {count(len(checked.problems), 'problem')}")
    return 0 if checked.ok else 1
