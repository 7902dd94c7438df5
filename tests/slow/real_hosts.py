"""The real Claude Code and Codex against a scripted model, offline. `make test-hosts` runs this file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cowfs
from qualification.project import wait_for
from tests.support import scripted_model
from tests.support.sandbox import BIN, LINES, files_of
from tests.support.scripted_model import PORT

PACKAGES = Path(sys.prefix, "hosts/node_modules")
OFFLINE = ["unshare", "--net", *["--map-current-user", "--keep-caps"] * (os.geteuid() != 0)]
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
PUBLISH_ALL = (
    "for name in $(cowfs agents | grep -o 'agent-[0-9a-f]*' | sort -u); do cowfs publish $name; done"
)
# B tries to publish all three subagents, but may publish only its own child. B ends well after A.
WORK_OF_B = f"{PUBLISH_ALL}; sed -i 's/line 8/by B/' text; sleep 3"
CODEX_CONFIG = f"""\
model_provider = "scripted"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:{PORT}/v1"
env_key = "ANTHROPIC_API_KEY"
wire_api = "responses"
"""


@pytest.fixture
def scratch(monkeypatch, scratch):
    """Move TMPDIR away from HOME: Codex refuses a home under it, and lets its sandbox write there."""
    monkeypatch.setenv("TMPDIR", str(scratch / "tmp"))
    (scratch / "tmp").mkdir()
    return scratch


@pytest.fixture
def project(box):
    assert not str(box.path).startswith("/tmp/"), "set TMPDIR, as `make test-hosts` does"
    box.commit({"text": LINES, "secret": "hidden words\n", ".gitignore": ".venv\n"})
    box.write({".venv/bin/where": '#!/bin/sh\necho "venv at $0"\n'})
    box.sh("chmod +x .venv/bin/where")
    return box


def environment(box):
    names = {name: os.environ[name] for name in ("HOME", "COWFS_HOME", "TMPDIR")}
    model = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}", "ANTHROPIC_API_KEY": "made-up"}
    path = {"PATH": f"{box.root}/.venv/bin:{BIN}:/usr/bin:/bin", "SHELL": "/bin/bash"}
    return names | model | path | dict.fromkeys((*QUIET, "DISABLE_AUTOUPDATER"), "1")


def converse(box, script, *command):
    """Run a host against the script. Return what each role's model was told, without its own words."""
    (box.path / "script").write_text(json.dumps(script))
    model = [
        sys.executable,
        scripted_model.__file__,
        box.path / "script",
        box.path / "log",
    ]
    print(subprocess.check_output([*OFFLINE, command[0], "--version"], env=environment(box), text=True))
    done = subprocess.run(
        [*OFFLINE, *model, *command], env=environment(box), cwd=box.root, capture_output=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    last = {
        entry["role"]: entry["request"]
        for entry in map(json.loads, (box.path / "log").read_text().splitlines())
    }
    histories = {role: request.get("messages") or request["input"] for role, request in last.items()}
    return {
        role: json.dumps(
            [i for i in history if i.get("role") != "assistant" and not i.get("type", "").endswith("_call")]
        )
        for role, history in histories.items()
    }


def check_the_outcome(box, told, mounts):
    assert "checkout untouched" in told["main"] and told["main"].count("has stopped") == 2
    assert "2 insertions(+), 1 deletion(-)" in told["main"] and "private copy of" in told["A"]
    assert f"venv at {mounts}/project.agent-" in told["A"] and "has stopped" in told["B"]
    assert (box.root / "text").read_text() == LINES.replace("line 2", "by A").replace("line 8", "by B")
    assert sorted(files_of(box.root)) == [
        ".gitignore",
        ".venv/bin/where",
        "absolute",
        "nested",
        "secret",
        "text",
    ]
    wait_for(lambda: cowfs.open(box.root).agents().agents == [])


def test_claude_code(project):
    box = project
    rules = {"permissions": {"deny": ["Read(/secret)", "Bash(touch:*)"]}}
    box.write({".claude/settings.json": json.dumps(rules), ".git/info/exclude": ".claude"})
    box.cowfs("install", "claude-code")

    def bash(command):
        return [["Bash", {"command": command}]]

    def from_a_file(name, command):
        """Run a command from a script, or the host would ask about its variables and outside paths."""
        box.write({name: command}, box.path)
        return bash(f"sh {box.path / name}")

    def agent(role, **options):
        return [
            "Agent",
            {"description": role, "prompt": f"ROLE:{role}", "subagent_type": "general-purpose", **options},
        ]

    script = {
        "main": [
            [agent("A", run_in_background=False), agent("B")],
            "waiting for B",
            bash("git diff --quiet && echo checkout untouched"),
            from_a_file("publish", PUBLISH_ALL),
        ],
        "A": [
            bash(f"cd {box.root}"),
            from_a_file("a", f"sed -i 's/line 2/by A/' text; where; echo x > {box.root}/absolute"),
            [
                *bash("cat secret"),
                ["Grep", {"pattern": "hidden", "output_mode": "content"}],
                *bash("touch denied"),
            ],
            from_a_file("test", "cowfs exec $COWFS_WORKSPACE -- grep -q 'by A' text"),
        ],
        "B": [
            [agent("N", run_in_background=False)],
            from_a_file("b", WORK_OF_B),
        ],
        "N": [bash("echo x > nested")],
    }
    (claude,) = PACKAGES.glob("@anthropic-ai/claude-code-linux-*[46]/claude")
    options = [
        "--output-format",
        "stream-json",
        "--verbose",
        "--permission-mode",
        "acceptEdits",
        "--allowedTools=Bash,Grep",
    ]
    told = converse(box, script, claude, "-p", "ROLE:main", *options)
    box.sh("rm -r .claude")
    check_the_outcome(box, told, box.path)
    assert "hidden words" not in told["A"] and "passed  grep -q" in told["main"]


def trust_the_hooks(box, codex):
    """Mark the installed hooks as trusted, as Codex's /hooks command does."""
    client = {"clientInfo": {"name": "test", "version": "1"}}
    messages = [{"id": 1, "method": "initialize", "params": client}, {"method": "initialized"}]
    messages.append({"id": 2, "method": "hooks/list", "params": {"cwds": [str(box.root)]}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*OFFLINE, codex, "app-server"], env=environment(box), cwd=box.root, **pipes
    ) as server:
        print(*map(json.dumps, messages), sep="\n", file=server.stdin, flush=True)
        answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        server.kill()
    with open(box.path / "home/.codex/config.toml", "a") as config:
        for hook in answer["result"]["data"][0]["hooks"]:
            config.write(
                f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
            )


def test_codex(project):
    box, (codex,) = project, PACKAGES.glob("@openai/codex-linux-*/vendor/*/bin/codex")
    rule = 'prefix_rule(pattern=["touch"], decision="prompt")'
    box.write({"config.toml": CODEX_CONFIG, "rules/default.rules": rule}, box.path / "home/.codex")
    box.cowfs("install", "codex")
    assert "not trusted" in box.cowfs("doctor").stdout
    trust_the_hooks(box, codex)
    assert "not trusted" not in box.cowfs("doctor").stdout

    def bash(command):
        return [
            [
                "functions.exec",
                f"text(await tools.exec_command({json.dumps({'cmd': command, 'login': False})}))",
            ]
        ]

    def spawn(role):
        return [
            "collaboration.spawn_agent",
            {"task_name": role.lower(), "message": f"ROLE:{role}", "fork_turns": "none"},
        ]

    wait = [["collaboration.wait_agent", {"timeout_ms": 30000}]]
    patch = "*** Begin Patch\n*** Update File: text\n@@\n-line 2\n+by A\n*** End Patch\n"
    script = {
        "main": [
            [spawn("A"), spawn("B")],
            wait,
            wait,
            bash("git diff --quiet && echo checkout untouched"),
            bash(PUBLISH_ALL),
        ],
        "A": [
            [["functions.exec", f"text(await tools.apply_patch({json.dumps(patch)}))"]],
            bash(f"where; echo x > {box.root}/absolute"),
            bash("touch denied"),
            bash("echo x > ../escaped"),
        ],
        "B": [
            [spawn("N")],
            wait,
            bash(WORK_OF_B),
        ],
        "N": [bash("echo x > nested")],
    }
    told = converse(box, script, codex, "exec", "--json", "ROLE:main")
    check_the_outcome(box, told, box.home / "mounts")
    assert "leads out of your workspace" in told["A"] and "approval" in told["A"]
