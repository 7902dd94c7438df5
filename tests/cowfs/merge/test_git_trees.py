"""Merging git trees, compared with `git merge-tree`."""

import os
import random
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from cowfs.git.objects import objects_of
from cowfs.git.repository import Repository
from cowfs.merge.git_trees import merge_git_trees


def test_a_clean_merge_of_git_trees_is_gits_own(scratch):
    top = scratch / "repository"

    def git(*words, **options):
        return subprocess.run(["git", "-C", top, *words], capture_output=True, **options)

    def commit(files, *parents):
        lines = [
            b"commit refs/heads/made\ncommitter T <> 0 +0000\ndata 0\n",
            *(b"from %s\n" % p for p in parents),
        ]
        lines += [b"deleteall\n"]
        for path, text in files.items():
            lines.append(f"M 100644 inline {path}\ndata {len(text)}\n{text}\n".encode())
        git("fast-import", "--force", input=b"".join(lines), check=True)
        return git("rev-parse", "made", check=True).stdout.strip()

    def edited(files, seed):
        dice, files = random.Random(seed), dict(files)
        for path in dice.sample(sorted(files), 3):
            lines = files.pop(path).splitlines(keepends=True)
            lines[dice.randrange(0, 30, 5)] = f"{path} {seed}\n"
            for name in dice.choice([[path], [path], [f"{path}-renamed"], []]):
                files[name] = "".join(lines)
        return files

    top.mkdir()
    git("init", "-q", check=True)
    files = {f"d{n % 2}/f{n}": "".join(f"{n} line {m}\n" for m in range(30)) for n in range(8)}
    base, compared = commit(files), []

    @given(st.integers(0, 999), st.integers(1000, 1999))
    def check(one, other):
        ours, theirs = (commit(edited(files, seed), base) for seed in (one, other))
        expected = git("merge-tree", "--write-tree", ours, theirs)
        with objects_of(Repository.at(os.fsencode(top))) as objects:
            merged = merge_git_trees(objects, *map(objects.tree_of, (base, ours, theirs)))
        assert bool(merged.conflicts) == bool(expected.returncode)
        if not merged.conflicts:
            compared.append(merged.tree)
            assert merged.tree == expected.stdout.strip()

    check()
    assert len(compared) > min(5, settings().max_examples // 8)
