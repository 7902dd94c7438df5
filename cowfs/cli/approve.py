"""At a terminal: show a held publish, and allow exactly that plan, once, within ten minutes."""

import sys
from argparse import ArgumentParser, Namespace

from cowfs.cli.output import Output, at_a_terminal, change_lines
from cowfs.client.connection import call
from cowfs.errors import Refused
from cowfs.home import Home
from cowfs.protocol.requests import Review

EXAMPLE = "cowfs approve 3f9c1a7e5b2d4c60"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN", help="the id that the held publish printed")


def run(arguments: Namespace, out: Output) -> int:
    if not at_a_terminal():
        raise Refused("only a person at a terminal can approve a plan", "ask one to run this command")
    granted = ask(arguments.plan, out)
    out.result({"plan": arguments.plan, "granted": granted})
    out.note("allowed; publish it again" if granted else "refused")
    return 0 if granted else 1


def ask(id: str, out: Output) -> bool:
    plan = call(Home.find(), Review(id, None))
    out.note("\n".join([*change_lines(plan.changes), *(f"{plan.name} {reason}" for reason in plan.reasons)]))
    print("Allow this publish? [y/N] ", end="", file=sys.stderr, flush=True)
    granted = sys.stdin.readline().strip().lower() in ("y", "yes")
    call(Home.find(), Review(id, granted))
    return granted
