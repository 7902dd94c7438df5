"""What a command under `exec --confine` may ask of mountd."""

import os

from tests.support.sandbox import LINES


def test_a_confined_command_is_known_by_its_socket(box):
    box.commit({"text": LINES})
    mount = box.fork()
    box.write({"secret": "x"}, box.fork("sibling"))
    box.write({"work": "x"}, box.fork("child", cwd=mount))
    theirs = box.json("capture", "sibling")["generation"]
    script = f"""
        cowfs publish child; cowfs discard child; cowfs capture; cowfs rebase; cowfs diff --name-status >&2
        for words in publish '-C {box.root} publish w' 'discard w' 'diff sibling' 'diff --against sibling' \
            'restore w {theirs}' 'fork --from {theirs}' 'fork --at /var/tmp/at' 'fork --root /usr' \
            'daemon stop' 'exec w -- true' gc 'unmount w' 'git gc'
        do cowfs $words 2>&1 | grep -Eq 'sandbox|direct parent' || echo "allowed: $words" >&2; done
        ! cowfs agents | grep sibling"""
    result = box.cowfs("exec", "w", "--confine", "--", "sh", "-ec", script)
    assert result.stderr.endswith("A\twork\n")
    assert "allowed" not in result.stderr and sorted(os.listdir(box.root)) == [".git", "text"]
