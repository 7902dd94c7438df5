"""examples/best_of_n.py."""

import sys

from tests.support.sandbox import SOURCE


def test_the_best_of_n_example(box):
    box.commit({"answer": "0\n"})
    example = SOURCE / "examples/best_of_n.py"
    output = box.run([sys.executable, example, "4", "seq $ATTEMPT > answer", "grep -q 2 answer"]).stdout
    assert output.startswith("published attempt 2") and (box.root / "answer").read_text() == "1\n2\n"
    assert box.json("agents")["agents"] == []
