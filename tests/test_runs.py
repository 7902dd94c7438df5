"""Recorded runs, `watch`, the MCP server and the example."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import trio
from mcp import ClientSession, StdioServerParameters, stdio_client
from sandbox import BIN

import cowfs
from qualification.project import kill, wait_for


def detach(box, script, *options):
    return box.cowfs("exec", "w", "--detach", *options, "--", "sh", "-c", script).stdout.strip()


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_detached_run_outlives_mountd_and_its_output_stays(box):
    box.fork()
    run = detach(box, f"echo one; until test -e {box.path}/go; do sleep 0.02; done; echo two >&2; exit 7")
    wait_for(lambda: box.cowfs("logs", run).stdout)
    cursor = box.json("wait", run, "--timeout", "0.05", code=124)["cursors"][run]
    quick = detach(box, "true")
    assert [each["state"] for each in box.json("wait", run, quick, "--any")["runs"]] == ["running", "passed"]
    kill(cowfs.daemon_status().pid)
    (box.path / "go").touch()
    assert box.cowfs("logs", run, "--cursor", str(cursor), "--follow").stdout == "two\n"
    box.cowfs("daemon", "stop")
    assert box.json("wait", run, code=1)["runs"][0]["code"] == 7
    assert box.json("logs", run) == {"output": "one\ntwo\n", "cursor": 8, "state": "failed"}
    assert "no run" in box.refused("logs", "../mountd")


def test_output_is_capped_and_keeps_its_end(box):
    box.fork()
    run = detach(box, "yes | head -c 40000000; echo the end")
    box.cowfs("wait", run)
    output = cowfs.open(box.root).logs(run).data
    assert len(output) < 17 << 20 and b"left out" in output and output.endswith(b"the end\n")


def test_status_tells_which_runs_were_on_exactly_this_state(box):
    box.write({".gitignore": "*.o"})
    mount = box.fork()
    box.sh("cowfs exec w -- touch source; cowfs exec w -- touch built.o; ! cowfs exec w -- false")
    runs = box.json("runs")["runs"]
    assert runs[0]["before"] != runs[0]["after"] == runs[1]["before"]
    assert box.json("status", "w")["runs"] == runs[1:]
    box.write({"source": "edited"}, mount)
    assert box.json("status", "w")["runs"] == []


def test_cancel_a_timeout_and_discard_leave_no_process(box):
    box.fork()

    def stubborn(name, then):
        daemon = f"cd /; echo $$ > {box.path}/{name}; exec sleep 100"
        return f"setsid env -i sh -c '{daemon}' >/dev/null 2>&1 & {then}"

    runs = [
        detach(box, stubborn(name, "sleep 100"), *options)
        for name, options in (("a", []), ("b", []), ("c", ["--timeout", "0.5"]))
    ]
    box.cowfs("exec", "w", "--", "sh", "-c", stubborn("d", "sleep 0.2"))
    pids = [int(wait_for(lambda path=box.path / name: path.exists() and path.read_text())) for name in "abcd"]
    assert box.json("cancel", runs[0])["state"] == "cancelled"
    assert box.json("wait", runs[2], code=1)["runs"][0]["state"] == "timed out"
    assert list(map(is_gone, pids)) == [True, False, True, False]
    assert "lease" in box.refused("discard", "w")
    box.cowfs("discard", "w", "--force")
    assert all(map(is_gone, pids)) and box.json("wait", runs[1], code=1)["runs"][0]["state"] == "cancelled"


def test_watch_gives_a_snapshot_and_then_every_event(box):
    box.fork("first")
    with subprocess.Popen([BIN / "cowfs", "watch"], cwd=box.root, stdout=subprocess.PIPE) as watch:
        snapshot = json.loads(watch.stdout.readline())
        box.sh("cowfs fork w; cowfs exec w -- touch new; cowfs publish w; cowfs unmount w; cowfs discard w")
        box.cowfs("daemon", "stop")
        events = [json.loads(line) for line in watch.stdout]
    assert [agent["name"] for agent in snapshot["agents"]] == ["first"]
    assert [each["revision"] - snapshot["revision"] for each in events] == list(range(1, len(events) + 1))
    own = [each["kind"] for each in events if each.get("name") == "w"]
    assert own == ["fork", "run", "capture", "run", "publish", "unmount", "discard"]


def test_watch_resumes_from_a_revision(box):
    root = cowfs.open(box.root)
    workspace, reader = root.fork(), root.watch()
    first = next(reader)
    workspace.capture("one")
    assert next(root.watch(first.revision)).message == "one"


async def test_the_mcp_server(box):
    box.commit({"text": "old\n"})
    variables = {"HOME": str(box.path / "home"), "COWFS_HOME": str(box.home)}
    server = StdioServerParameters(command=str(BIN / "cowfs"), args=["mcp"], cwd=box.root, env=variables)
    with trio.fail_after(60), open(box.path / "stderr", "w") as stderr:
        async with stdio_client(server, stderr) as streams, ClientSession(*streams) as session:
            await session.initialize()

            async def call(tool, **arguments):
                result = await session.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else json.loads(result.content[0].text)

            hints = {
                tool.name: tool.annotations.read_only_hint for tool in (await session.list_tools()).tools
            }
            assert hints["diff"] and not hints["publish"] and "approve" not in hints
            mount = (await call("fork", name="w"))["mount"]
            await call("fork", name="inner", directory=mount)
            assert "direct parent" in await call("discard", name="inner")
            run = (await call("exec", name="w", command=["sh", "-c", "echo new | tee text .envrc"]))["run"]
            assert (await call("wait", runs=[run]))["runs"][0]["state"] == "passed"
            assert (await call("logs", run=run))["output"] == "new\n"
            assert "+new" in (await call("diff", name="w"))["patch"]
            assert "is held" in await call("publish", name="w")
            assert "`publish_branch`" in await call("publish", name="w", paths=["text"], branch="b")
            assert "no argument 'dry_run'" in await call("discard", name="w", dry_run=True)
            assert (box.root / "text").read_text() == "old\n"
            await call("publish", name="w", paths=["text"], check="echo noise; grep new text")
    assert (box.root / "text").read_text() == "new\n"


def test_the_best_of_n_example(box):
    box.commit({"answer": "0\n"})
    example = Path(__file__).parents[1] / "examples/best_of_n.py"
    output = box.run([sys.executable, example, "4", "seq $ATTEMPT > answer", "grep -q 2 answer"]).stdout
    assert output.startswith("published attempt 2") and (box.root / "answer").read_text() == "1\n2\n"
    assert box.json("agents")["agents"] == []
