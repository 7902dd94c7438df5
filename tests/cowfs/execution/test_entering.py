"""`exec` and a subagent's shell move the same variables into the workspace."""

import os
import subprocess

from msgspec.structs import replace

from cowfs.execution.entering import moved_variables
from mountd.workspaces.entering import covers, script_of, write_script
from tests.support.daemon import fork


async def test_a_subagents_shell_gets_the_variables_that_exec_gives(ctx, checkout):
    workspace = replace(await fork(ctx, checkout.root), path=os.fsencode(checkout.path / "it's $a/mount"))
    root, mount = checkout.root, os.fsdecode(workspace.path)
    env = {
        "PATH": f"{root}/bin:/usr/bin:/bin",
        "URL": f"sqlite://{root}/db?'$x",
        "NEAR": f"{root}-2",
        "GIT_DIR": "x",
    }
    write_script(ctx.home, ctx.lineage, workspace)
    command = ["sh", "-c", '. "$0"; env -0', script_of(ctx.home, workspace.path)]
    seen = dict(
        each.partition("=")[::2] for each in subprocess.check_output(command, env=env, text=True).split("\0")
    )
    moved = moved_variables(env, covers(ctx.lineage, workspace))
    assert moved == {"PATH": f"{mount}/bin:/usr/bin:/bin", "URL": f"sqlite://{mount}/db?'$x"}
    assert {name: seen.get(name) for name in env} == moved | {"NEAR": env["NEAR"], "GIT_DIR": None}
