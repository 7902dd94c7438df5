"""`cowfs doctor`, and which receipts it accepts."""

import json
import os

from cowfs.diagnostics.receipt import CASES
from tests.support.commands import doctor_checks


def test_a_receipt_counts_only_whole_and_for_this_very_platform(box):
    assert doctor_checks(box)["receipt"]["status"] == "warn"
    result = box.cowfs("qualify", "--output", box.path / "copy.json")
    assert len(result.stderr.splitlines()) == len(CASES)
    good = json.loads((box.path / "copy.json").read_text())
    assert good["passed"] and good["coverage"] == list(CASES) and good["libfuse"].startswith("3.")
    assert doctor_checks(box)["receipt"]["status"] == "pass"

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
        check = doctor_checks(box, code=None)["receipt"]
        assert check["status"] != "pass" and "qualify" in check["fix"], text[:200]


def test_doctor_names_what_is_missing(checkout):
    checks = doctor_checks(checkout, env={"PATH": "/nowhere"}, code=1)
    assert [checks[name]["status"] for name in ("fuse", "git", "namespaces")] == ["fail", "fail", "warn"]
    assert "fuse3" in checks["fuse"]["fix"] and "bubblewrap" in checks["namespaces"]["fix"]
    assert not checkout.home.exists()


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
    assert doctor_checks(box, code=1)["recovery"]["status"] == "fail"
    (box.path / "mended").touch()
    box.cowfs("capture")
    assert doctor_checks(box)["recovery"]["status"] == "pass" and os.listdir(box.root) == ["work"]
