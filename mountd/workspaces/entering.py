"""The script that a subagent's shell reads before each command, which leaves the command's own text alone."""

import os
import shlex
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path

from cowfs.execution.entering import GIT_LOCATIONS, SHELLS_OWN, binds, exports, marks
from cowfs.home import INSTALLED, Home
from cowfs.paths import join
from mountd.state.lineage import Lineage
from mountd.state.records import Workspace

_MOVE = (
    "import sys; sys.path += sys.argv[1:2]; from cowfs.execution.entering import main; main(*sys.argv[2:])"
)
# Claude Code runs this for the top agent too. The shell starts again inside, with the same command line.
_ENCLOSE = """\
_cowfs_item=$PWD
while [ -n "$_cowfs_item" ] && [ ! -f {scripts}"$_cowfs_item/{name}" ]; do
  case $_cowfs_item in */*) _cowfs_item=${{_cowfs_item%/*}} ;; *) _cowfs_item= ;; esac
done
if [ -n "$_cowfs_item" ]; then
  _cowfs_line=${{BASH_EXECUTION_STRING-}}${{ZSH_EXECUTION_STRING-}}
  . {scripts}"$_cowfs_item/{name}"
fi
"""
_NAME = "cowfs-enter.sh"


def covers(lineage: Lineage, workspace: Workspace) -> dict[str, str]:
    """For the path of each ancestor of a workspace: the directory of the mount that stands in for it."""
    root, *between, _ = lineage.line(workspace)
    tops = [*root.layout.items(), *((b"", each.path) for each in between)]
    return {os.fsdecode(top): os.fsdecode(join(workspace.path, prefix)) for prefix, top in tops}


def script_of(home: Home, mount: bytes) -> str:
    """The path of a workspace's script. It repeats the mount's path, which is all that a shell knows."""
    return f"{home.scripts}{os.fsdecode(mount)}/{_NAME}"


def remove_script(home: Home, mount: bytes) -> None:
    with suppress(OSError):
        os.unlink(script_of(home, mount))
        os.removedirs(os.path.dirname(script_of(home, mount)))


def for_every_shell(home: Home) -> str:
    return _ENCLOSE.format(name=_NAME, scripts=shlex.quote(home.scripts))


def write_script(home: Home, lineage: Lineage, workspace: Workspace) -> None:
    moves, name = covers(lineage, workspace), shlex.quote(workspace.name)
    lines = []
    if workspace.agent and workspace.agent.id:
        bubblewrap = shlex.join(["bwrap", "--dev-bind", "/", "/", *binds(moves)])
        lines += [
            f'if [ -n "${{_cowfs_line-}}" ] && [ "${{COWFS_WORKSPACE-}}" != {name} ] &&',
            f"  {bubblewrap} true 2>/dev/null; then",
            f"  {exports(marks(home.path, workspace.name))}",
            f'  exec {bubblewrap} -- "$(readlink /proc/$$/exe)" -c "$_cowfs_line"',
            "fi",
        ]
    # Python starts only if there is something to move.
    variables = shlex.join(["/usr/bin/env", *(f"-u{name}" for name in SHELLS_OWN)])
    python = [os.path.realpath(sys.executable), "-IS", "-c", _MOVE, INSTALLED, *chain(*moves.items())]
    lines += [
        f"unset {' '.join(GIT_LOCATIONS)}",
        f'case "$({variables})" in {"|".join(f"*{shlex.quote(path)}*" for path in moves)})',
        f'  eval "$({shlex.join(python)} || echo exit 97)"',
        "esac",
    ]
    file, text = Path(script_of(home, workspace.path)), os.fsencode("\n".join([*lines, ""]))
    # It names this installation, which an upgrade may have moved.
    if not file.exists() or file.read_bytes() != text:
        os.makedirs(file.parent, exist_ok=True)
        file.write_bytes(text)
