"""Serve the operations as MCP tools, on stdin and stdout."""

from argparse import ArgumentParser, Namespace

from cowfs.cli.output import Output

EXAMPLE = "cowfs mcp"


def configure(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace, out: Output) -> None:
    from cowfs.hosts.mcp import server

    server.run("stdio")
