"""Give space back to the disk. A workspace that is not in the trash is never taken."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output, size

EXAMPLE = "cowfs gc --dry-run"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")
    parser.add_argument(
        "--now", action="store_true", help="also empty the trash; nothing can be undone after it"
    )


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("collecting"):
        done = cowfs.gc(dry_run=arguments.dry_run, now=arguments.now)
    rows = (each for each in done.collectors if each.count)
    out.result(
        done, (f"{each.name:14}{each.count:9,}{size(each.bytes) * bool(each.bytes):>12}" for each in rows)
    )
    for line in done.removed:
        out.note(f"{'would delete' if arguments.dry_run else 'deleted'} from the trash: {line}")
    for line in done.spared:
        out.note(f"stays in the trash until `cowfs gc --now`: {line}")
    out.note(f"{'would free' if arguments.dry_run else 'freed'} about {size(done.bytes)}")
