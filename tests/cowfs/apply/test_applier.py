"""Merging and applying, without mountd."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cowfs.apply import applier
from cowfs.merge.trees import merge_trees
from tests.support.applying import finish, lay_out, prepare
from tests.support.sandbox import files_of

paths = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/a", "g/h/i"])
layouts = st.dictionaries(paths, st.sampled_from(["one\n", "two\n", "run", "link"]), max_size=5)


class Crash(Exception):
    pass


def decide(library, target, base, theirs):
    trees = {"base": library.scan(base), "ours": library.scan(target), "theirs": library.scan(theirs)}
    plan = merge_trees(library.differ, **trees)
    assert plan.conflicts == []
    assert plan.base.source_id == trees["theirs"].source_id
    return prepare(library, target, plan)


def test_any_tree_becomes_any_other_whatever_step_is_interrupted(scratch, library):
    @given(layouts, layouts, st.lists(st.integers(0, 5), max_size=3))
    def check(before, after, crashes):
        target, theirs = lay_out(scratch, before), lay_out(scratch, after)
        decision = decide(library, target, target, theirs)()
        for renames in crashes:
            allowed, rename = iter(range(renames)), applier.rename

            def crashing(*arguments, allowed=allowed, rename=rename):
                rename(*arguments)
                if next(allowed, None) is None:
                    raise Crash

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(applier, "rename", crashing)
                try:
                    assert applier.roll_forward(os.fsencode(target), decision) == []
                except Crash:
                    continue
        assert finish(target, decision) == []
        assert files_of(target, directories=True) == files_of(theirs, directories=True)

    check()


def test_a_merge_without_conflicts_preserves_every_edit_of_both_sides(scratch, library):
    @given(layouts, layouts, layouts)
    def check(original, our_edits, their_edits):
        base, ours, theirs = (lay_out(scratch, original | edits) for edits in ({}, our_edits, their_edits))
        old, mine, other = files_of(base), files_of(ours), files_of(theirs)
        expected = {
            p: mine.get(p) if other.get(p) == old.get(p) else other.get(p) for p in {*old, *mine, *other}
        }
        expected = {path: file for path, file in expected.items() if file}
        both = [p for p in {*old, *mine, *other} if len({old.get(p), mine.get(p), other.get(p)}) == 3]
        nested = [p for p in expected if any(q.startswith(p + "/") for q in expected)]
        plan = merge_trees(
            library.differ, base=library.scan(base), ours=library.scan(ours), theirs=library.scan(theirs)
        )
        assert bool(plan.conflicts) == bool(both or nested)
        if not plan.conflicts:
            assert finish(ours, decide(library, ours, base, theirs)()) == []
            assert files_of(ours) == expected

    check()


@pytest.mark.parametrize("after", [{"a": "two\n"}, {}, {"a": "one\n", "b": "two\n"}])
def test_an_edit_made_meanwhile_is_never_overwritten(scratch, library, after):
    name = "b" if "b" in after else "a"
    target, theirs = lay_out(scratch, {"a": "one\n"}), lay_out(scratch, after)
    verify = decide(library, target, target, theirs)
    decision = verify()
    (target / name).write_text("written meanwhile")
    with pytest.raises(applier.Moved):
        verify()
    (set_aside,) = finish(target, decision)
    assert (target / os.fsdecode(set_aside)).read_text() == "written meanwhile"


def test_a_directory_swapped_for_a_symlink_is_not_followed(scratch, library):
    target, theirs = lay_out(scratch, {"d/a": "one\n"}), lay_out(scratch, {"d/a": "two\n", "d/e/a": "two\n"})
    outside = lay_out(scratch, {"a": "one\n"})
    before = files_of(outside, directories=True)
    decision = decide(library, target, target, theirs)()
    shutil.rmtree(target / "d")
    (target / "d").symlink_to(outside)
    assert finish(target, decision)
    assert files_of(outside, directories=True) == before
