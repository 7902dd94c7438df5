"""`git merge` as the oracle, on generated histories."""

import os
import random
import subprocess
from collections import Counter

from hypothesis import settings

from cowfs.merge.trees import merge_trees
from tests.support.applying import finish, lay_out, prepare
from tests.support.sandbox import files_of

ATTRIBUTES = b"*.log merge=union\n*.lock -merge\n*.dat binary\n"
NAMES = ["a", "b.log", "d/c", "d/e.lock", "d/f", "d/sub/g", "h/i.dat", "h/j"]
FRESH = ["new", "d/new", "d/sub/new", "h/new", "k/new", "moved"]


def start(chance):
    def text(name):
        end = chance.choice([b"\n", b"\r\n"])
        return [b"\xe9 %s %s%s" % (name.encode(), chance.randbytes(8).hex().encode(), end) for _ in range(20)]

    return {name: (0o644, text(name)) for name in NAMES}


def history(chance, files):
    files = dict(files)
    for _ in range(chance.randint(1, 4)):
        name, action = chance.choice(sorted(files)), chance.choice("eeeaarrdmmcx")
        mode, lines = files[name]
        unique = chance.randbytes(8).hex().encode() + b"\n"
        if action == "e":
            at = chance.choice([1, 8, 9, 18]) % len(lines)
            files[name] = mode, [*lines[:at], unique, *lines[at + chance.randint(0, 1) :]]
        elif action == "a":
            files.setdefault(chance.choice(FRESH), (0o644, [unique] * 3))
        elif action == "r" and (new := chance.choice(FRESH)) not in files:
            files[new] = files.pop(name)
        elif action == "m" and "/" in name:
            old, new = name.rpartition("/")[0] + "/", chance.choice(["x/", "y/z/"])
            files = {new + p[len(old) :] if p.startswith(old) else p: file for p, file in files.items()}
        elif action == "d":
            del files[name]
        elif action == "c":
            files[name] = 0o755, lines
        elif action == "x":
            files[name] = mode, [*lines, unique]
    return files


def with_attributes(files):
    return {".gitattributes": (0o644, [ATTRIBUTES]), **files}


def write(scratch, files):
    top = lay_out(scratch, {})
    for name, (mode, lines) in with_attributes(files).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(b"".join(lines))
        (top / name).chmod(mode)
    return top


def git_merge(scratch, sides):
    top, stream = lay_out(scratch, {}), b""
    for branch, files in zip((b"base", b"ours", b"theirs"), sides, strict=True):
        stream += b"commit refs/heads/%s\ncommitter t <> 0 +0000\ndata 4\n%s\n" % (branch, branch[:4])
        stream += b"" if branch == b"base" else b"from refs/heads/base\ndeleteall\n"
        for name, (mode, lines) in with_attributes(files).items():
            data = b"".join(lines)
            stream += b"M %o inline %s\ndata %d\n%s\n" % (mode, name.encode(), len(data), data)
    script = "git init -q --template= && git fast-import --quiet && git checkout -q ours || exit 9\n"
    script += "git -c merge.directoryRenames=true merge -q --no-edit theirs"
    code = subprocess.run(["sh", "-c", script], cwd=top, input=stream, capture_output=True).returncode
    assert code in (0, 1)
    return None if code else files_of(top)


def test_what_git_merges_cleanly_merges_the_same(scratch, library):
    outcomes, seeds = Counter(), int(os.environ.get("COWFS_EXAMPLES", 4 * settings().max_examples))
    for seed in range(seeds):
        chance = random.Random(seed)
        original = start(chance)
        sides = [original, history(chance, original), history(chance, original)]
        tops = [write(scratch, files) for files in sides]
        base, ours, theirs = map(library.scan, tops)
        plan = merge_trees(library.differ, base=base, ours=ours, theirs=theirs)
        expected = git_merge(scratch, sides)
        assert bool(plan.conflicts) == (expected is None), (seed, plan.conflicts)
        assert finish(tops[1], prepare(library, tops[1], plan)()) == []
        assert expected in (None, files_of(tops[1])), seed
        outcomes.update({clash.kind for clash in plan.conflicts} or ["carried" if plan.carried else "clean"])
    # A quick run has too few histories to reach every outcome.
    rare = {"carried", "text", "binary", "rename", "add/add", "modify/delete"} if seeds >= 150 else set()
    assert outcomes.keys() >= {"clean", *rare}
