"""Take out of a host's settings exactly what `install` put there. Workspaces stay, unless you purge."""

from argparse import ArgumentParser, Namespace

from cowfs.cli import install
from cowfs.cli.output import Output
from cowfs.home import Home
from cowfs.hosts import installer
from cowfs.paths import show

EXAMPLE = "cowfs uninstall codex"


def configure(parser: ArgumentParser) -> None:
    install.configure(parser)
    parser.add_argument(
        "--purge", action="store_true", help="also delete all state, if no work is unpublished"
    )


def run(arguments: Namespace, out: Output) -> None:
    (hosts, project), home, done = install.chosen(arguments), Home.find(), []
    trash = installer.check_nothing_is_unpublished(home) if arguments.purge else []
    for host in hosts:
        changed = installer.uninstall(home, host, project)
        done.append({"host": host, "changed": changed})
        out.note(
            f"{host}: {'restored ' + ' and '.join(map(show, changed)) if changed else 'not installed there'}"
        )
    if arguments.purge:
        installer.purge(home)
        out.note(f"deleted the workspaces and the trash in {show(home.path)}")
        for line in trash:
            out.note(f"deleted with the trash: {line}")
    out.result({"hosts": done, "purged": arguments.purge, "removed": trash})
