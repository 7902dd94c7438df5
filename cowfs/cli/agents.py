"""List the root's workspaces: their state, their changed files, and how many of the parent's they lack."""

from argparse import ArgumentParser, Namespace

import cowfs
from cowfs.cli.output import Output
from cowfs.paths import show

EXAMPLE = "cowfs agents"


def configure(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace, out: Output) -> None:
    with out.progress("looking at the workspaces"):
        listing = cowfs.open().agents()
    rows = [("NAME", "STATE", "CHANGES", "BEHIND", "MOUNT")]
    depths: dict[str | None, int] = {None: -1}
    for agent in listing.agents:
        depth = depths[agent.name] = depths[agent.parent] + 1
        changes, behind = ("?" if number is None else str(number) for number in (agent.changes, agent.behind))
        rows.append(("  " * depth + agent.name, agent.state, changes, behind, show(agent.mount)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    out.result(listing, lines if listing.agents else [])
    if not listing.agents:
        out.note(f"{show(listing.root)} has no workspaces; `cowfs fork` makes one")
