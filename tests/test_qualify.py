"""`cowfs qualify` and `cowfs doctor`."""

import json
import os

import pytest

from cowfs.diagnostics.receipt import CASES

# Python imports sitecustomize in the spare too, so every provider forked from it has the fault.
PREAMBLE = """
import sys
if "cowfs.fuse" in sys.orig_argv:
    from cowfs.fuse import attributes, relay
    from cowfs.overlay import extents, journal, nodes
    from cowfs.overlay.overlay import Overlay
    from cowfs.tree import contents, entry
"""
FAULTS = {
    "it forgets its journal": (
        "journal.Journal.replay = lambda self: iter(())",
        ["crash-detach-recovery"],
    ),
    "it drops writes": (
        "Overlay.write = lambda *a: None",
        ["create-read-write", "atomic-save", "concurrent-handles", "mmap", "compiler", "confinement"],
    ),
    "it serves the root's later bytes": ("entry.InRoot.matches = lambda *a: True", ["snapshot"]),
    "it never hears of O_TRUNC": ("relay._NEVER &= ~relay._ATOMIC_O_TRUNC", ["truncation", "hard-links"]),
    "it ignores renames": (
        "Overlay.rename = lambda *a: None",
        ["rename-delete", "rename-before-hydration", "case-behavior"],
    ),
    "it ignores attributes": ("Overlay.set_attributes = lambda *a: None", ["metadata"]),
    "it skips an entry on each page": (
        "after = nodes.Listing.after; nodes.Listing.after = lambda self, at: after(self, at + (at > 2))",
        ["large-directory-paging"],
    ),
    "it lets the kernel cache nothing": (
        "pack = attributes._entry; attributes._entry = lambda node, *timeouts: pack(node, 0, 0)",
        ["relay"],
    ),
    "it garbles symlinks": ("contents.Contents.whole = lambda *a: b'x'", ["symbolic-links"]),
    "it writes through to the root": (
        "write = Overlay.write\n"
        "    def through(self, node, *a):\n"
        "        if isinstance(node.entry.content, entry.InRoot):\n"
        "            open(self.contents._path(node.entry.content), 'ab', 0).write(b'!')\n"
        "        write(self, node, *a)\n"
        "    Overlay.write = through",
        ["root-checkout-untouched"],
    ),
}


def statuses(box, **options):
    return {check["name"]: check for check in box.json("doctor", **options)["checks"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_provider_fails_its_cases(box, fault):
    code, cases = FAULTS[fault]
    box.write({"sitecustomize.py": f"{PREAMBLE}    {code}\n"}, box.path)
    words = [word for case in cases for word in ("--case", case)]
    receipt = box.json("qualify", *words, env={"PYTHONPATH": str(box.path)}, code=1)
    assert [(case["name"], case["status"]) for case in receipt["cases"]] == [
        (case, "failed") for case in cases
    ]
    assert all(case["reason"] for case in receipt["cases"])
    assert receipt["coverage"] == [] and receipt["passed"] is False


def test_an_ordinary_user_can_qualify(user):
    assert user.json("qualify")["passed"]
    assert {check["status"] for name, check in statuses(user).items() if name not in ("disk", "inotify")} == {
        "pass"
    }


def test_a_receipt_counts_only_whole_and_for_this_very_platform(box):
    assert statuses(box)["receipt"]["status"] == "warn"
    result = box.cowfs("qualify", "--output", box.path / "copy.json")
    assert len(result.stderr.splitlines()) == len(CASES)
    good = json.loads((box.path / "copy.json").read_text())
    assert good["passed"] and good["coverage"] == list(CASES) and good["libfuse"].startswith("3.")
    assert statuses(box)["receipt"]["status"] == "pass"

    failed = [good["cases"][0] | {"status": "failed"}, *good["cases"][1:]]
    changes = [{key: "other"} for key in ("schema", "code_blake3", "kernel", "arch")]
    changes += [
        {"cases": good["cases"][1:]},
        {"cases": failed},
        {"coverage": []},
        {"passed": False},
        {"cases": 1},
    ]
    texts = [json.dumps(good | change) for change in changes] + ["", "{", json.dumps(good) + " " * (1 << 20)]
    for text in texts:
        (box.home / "receipt.json").write_text(text)
        check = statuses(box, code=None)["receipt"]
        assert check["status"] != "pass" and "qualify" in check["fix"], text[:200]


def test_doctor_names_what_is_missing(box):
    checks = statuses(box, env={"PATH": "/nowhere"}, code=1)
    assert [checks[name]["status"] for name in ("fuse", "git", "namespaces")] == ["fail", "fail", "warn"]
    assert "fuse3" in checks["fuse"]["fix"] and "bubblewrap" in checks["namespaces"]["fix"]
    assert not box.home.exists()


def test_doctor_notices_an_unfinished_publish(box):
    stuck = (
        "import os, sys\n"
        "if 'mountd' in sys.orig_argv:\n"
        "    from cowfs.apply import applier\n"
        "    rename = applier.rename\n"
        "    def full(*arguments):\n"
        f"        if not os.path.exists('{box.path}/mended'): raise OSError(28, 'No space left')\n"
        "        rename(*arguments)\n"
        "    applier.rename = full\n"
    )
    box.write({"sitecustomize.py": stuck}, box.path)
    (box.fork(env={"PYTHONPATH": str(box.path)}) / "work").write_text("work")
    assert "unfinished" in box.refused("publish", "w", code=3)
    assert statuses(box, code=1)["recovery"]["status"] == "fail"
    (box.path / "mended").touch()
    box.cowfs("capture")
    assert statuses(box)["recovery"]["status"] == "pass" and os.listdir(box.root) == ["work"]
