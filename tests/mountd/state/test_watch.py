"""`cowfs watch`."""

import json
import subprocess

import cowfs
from tests.support.sandbox import BIN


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
