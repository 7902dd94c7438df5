"""The script that a subagent's shell reads before each command, which leaves the command's own text alone."""

import os
import shlex
from pathlib import Path

from cowfs.execution.enclosure import GIT_LOCATIONS
from cowfs.home import INSIDE_EXEC, Home
from cowfs.paths import join
from mountd.context import Context
from mountd.records import Workspace

# They would make its tests run the parent's code.
SEARCH_PATHS = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH", "UV_PROJECT_ENVIRONMENT")
_MOVE = """\
_cowfs_move() {
  eval "_cowfs_rest=\\${$1-}:"; _cowfs_new=
  case ":$_cowfs_rest" in *":$2"[/:]*) ;; *) return 0 ;; esac
  while [ -n "$_cowfs_rest" ]; do
    _cowfs_item=${_cowfs_rest%%:*}; _cowfs_rest=${_cowfs_rest#*:}
    case "$_cowfs_item/" in "$2"/*) _cowfs_item=$3${_cowfs_item#"$2"} ;; esac
    _cowfs_new=$_cowfs_new:$_cowfs_item
  done
  export "$1=${_cowfs_new#:}"
}
"""
# Claude Code runs this for the top agent too. The shell starts again inside, with the same command line.
_ENCLOSE = """\
case "$PWD/" in {mounts}/*/*/*)
  _cowfs_script=${{PWD#{mounts}/}}/; _cowfs_item=${{_cowfs_script#*/}}
  _cowfs_script={scripts}/${{_cowfs_script%%/*}}:${{_cowfs_item%%/*}}
  _cowfs_line=${{BASH_EXECUTION_STRING-}}${{ZSH_EXECUTION_STRING-}}
  if [ -f "$_cowfs_script" ]; then . "$_cowfs_script"; fi
esac
"""


def covers(ctx: Context, workspace: Workspace) -> dict[str, str]:
    """The path of each ancestor, and what of the mount stands for it."""
    root, *between, _ = ctx.lineage.line(workspace)
    tops = [*root.layout.items(), *((b"", each.path) for each in between)]
    return {os.fsdecode(top): os.fsdecode(join(workspace.path, prefix).rstrip(b"/")) for prefix, top in tops}


def script_of(home: Home, mount: bytes) -> str:
    """Named after the mount, which is all that a shell knows."""
    return f"{home.scripts}/{':'.join(Path(os.fsdecode(mount)).parts[-2:])}"


def for_every_shell(home: Home) -> str:
    return _ENCLOSE.format(mounts=shlex.quote(home.mounts), scripts=shlex.quote(home.scripts))


def write_script(ctx: Context, workspace: Workspace) -> None:
    moves, name = covers(ctx, workspace), shlex.quote(workspace.name)
    binds = shlex.join(word for old, new in moves.items() for word in ("--bind", new, old))
    bubblewrap, home = f"bwrap --dev-bind / / {binds}", shlex.quote(ctx.home.path)
    lines = [
        f'if [ -n "${{_cowfs_line-}}" ] && [ "${{COWFS_WORKSPACE-}}" != {name} ] &&',
        f"  {bubblewrap} true 2>/dev/null; then",
        f"  export COWFS_WORKSPACE={name} COWFS_HOME={home} {INSIDE_EXEC}={home}",
        f'  exec {bubblewrap} -- "$(readlink /proc/$$/exe)" -c "$_cowfs_line"',
        "fi",
    ] * bool(workspace.agent and workspace.agent.id)
    lines += [_MOVE, f"unset {' '.join(GIT_LOCATIONS)}"]
    lines += [f"_cowfs_move {each} {shlex.join(move)}" for each in SEARCH_PATHS for move in moves.items()]
    os.makedirs(ctx.home.scripts, exist_ok=True)
    Path(script_of(ctx.home, workspace.path)).write_bytes(os.fsencode("\n".join([*lines, ""])))
