"""Print the output of a detached run. Reading does not use it up."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output

EXAMPLE = "cowfs logs 5d0c9e1b7a42 --follow"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--cursor", type=int, default=0, metavar="N", help="start after this many bytes")
    parser.add_argument("--follow", action="store_true", help="go on until the run ends")


def run(arguments: Namespace, out: Output) -> None:
    place, whole = cowfs.open(), b""
    follow = place.follow_logs if arguments.follow else lambda run, cursor: [place.logs(run, cursor)]
    for part in follow(arguments.run, arguments.cursor):
        if out.json:
            whole += part.data
        else:
            out.write(part.data)
    out.result({"output": whole.decode(errors="surrogateescape"), "cursor": part.cursor, "state": part.state})
