"""Recorded runs."""

import psutil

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


def test_output_is_capped_but_includes_its_end(box):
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


def test_the_generations_of_a_run_can_be_forked(box):
    box.sh("echo published > file; cowfs publish; cowfs exec w -- sh -c 'echo after > file'", box.fork())
    (run,) = box.json("runs")["runs"]
    box.cowfs("gc")
    for name, text in {"before": "published\n", "after": "after\n"}.items():
        assert (box.fork(name, "--from", run[name][:12]) / "file").read_text() == text
