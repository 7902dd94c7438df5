"""Random merges in a tree of workspaces, compared with a model.

Each edit is a line of its own, so the model treats a place, and its base, as a set of edits.
"""

import shutil
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import cowfs

indexes = st.integers(0, 11)
selections = st.sampled_from([(), (), ("a",), ("b",)])


@dataclass(eq=False)
class Place:
    handle: object
    path: object
    parent: "Place | None" = None
    edits: frozenset = frozenset()
    base: frozenset = frozenset()
    live: bool = True
    generations: list = field(default_factory=list)
    last_rebase: str | None = None


def merge(base, ours, theirs, files=()):
    added, removed = (
        {e for e in edits if not files or e[0] in files} for edits in (theirs - base, base - theirs)
    )
    return (ours | added) - removed


def pick(items, index):
    return items[index % len(items)]


def test_no_edit_is_lost_or_taken_back_in_a_tree_of_workspaces(box):
    class Model(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            directory = box.path / "model"
            box.write(dict.fromkeys("ab", "".join(f"{n}\n\n\n" for n in range(50))), directory)
            self.root = Place(cowfs.open(directory), directory)
            self.children, self.undoable, self.count = [], [], 0
            self.fork(0)
            self.edit(1, "a")

        def teardown(self):
            for child in self.live:
                if child.parent is self.root:
                    child.handle.discard(force=True)
            shutil.rmtree(self.root.path)

        @property
        def live(self):
            return [child for child in self.children if child.live]

        def did(self, operation, child, target, edits, base, is_rebase=False):
            old_edits, old_base, last_rebase = target.edits, child.base, child.last_rebase

            def undo():
                target.edits = merge(edits, target.edits, old_edits)
                if target is not child and child.last_rebase != last_rebase:
                    child.base = merge(edits, child.base, old_edits)
                else:
                    child.base = merge(base, child.base, old_base)
                child.last_rebase = last_rebase if is_rebase else child.last_rebase

            child.last_rebase = operation if is_rebase and operation else last_rebase
            assert operation or edits == old_edits
            target.edits, child.base = edits, base
            self.undoable += [(operation, target, undo)] * bool(operation)

        @rule(index=indexes, file=st.sampled_from("ab"))
        def edit(self, index, file):
            place, self.count = pick([self.root, *self.live], index), self.count + 1
            path, edit = place.path / file, f"{file}-{self.count}"
            path.write_text(path.read_text().replace(f"\n{self.count}\n", f"\n{edit}\n"))
            place.edits |= {edit}

        @precondition(lambda self: len(self.live) < 4)
        @rule(index=indexes)
        def fork(self, index):
            parent = pick([self.root, *self.live], index)
            handle = parent.handle.fork(f"w{len(self.children)}")
            first = [(handle.forked.generation, parent.edits, parent.edits)]
            self.children.append(Place(handle, handle.path, parent, parent.edits, parent.edits, True, first))

        @precondition(lambda self: self.live)
        @rule(index=indexes, files=selections)
        def publish(self, index, files):
            child = pick(self.live, index)
            edits, base = (
                merge(child.base, each, child.edits, files) for each in (child.parent.edits, child.base)
            )
            self.did(child.handle.publish(files).operation, child, child.parent, edits, base)

        @precondition(lambda self: self.live)
        @rule(index=indexes)
        def rebase(self, index):
            child = pick(self.live, index)
            child.generations.append((child.handle.capture(), child.edits, child.base))
            edits = merge(child.base, child.edits, child.parent.edits)
            self.did(child.handle.rebase().operation, child, child, edits, child.parent.edits, True)

        @precondition(lambda self: self.live)
        @rule(index=indexes, which=indexes, files=selections)
        def restore(self, index, which, files):
            child = pick(self.live, index)
            child.generations.append((child.handle.capture(), child.edits, child.base))
            generation, edits, base = pick(child.generations, which)
            edits, base = (
                merge(child.edits, child.edits, edits, files),
                merge(child.base, child.base, base, files),
            )
            self.did(child.handle.restore(generation, files).operation, child, child, edits, base)

        @precondition(lambda self: self.live[1:])
        @rule(index=indexes)
        def discard(self, index):
            doomed = [pick(self.live, index)]
            for place in doomed:
                place.live = False
                doomed += [child for child in self.live if child.parent is place]

            def undo():
                for place in doomed:
                    place.live = True

            self.undoable.append((doomed[0].handle.discard().operation, doomed[0].parent, undo))

        @precondition(lambda self: any(target.live for _, target, _ in self.undoable))
        @rule(index=indexes)
        def undo(self, index):
            chosen = pick([each for each in reversed(self.undoable) if each[1].live], index)
            self.undoable.remove(chosen)
            self.root.handle.undo(chosen[0])
            chosen[2]()

        @invariant()
        def each_place_has_exactly_its_edits(self):
            for place in (self.root, *self.live):
                words = (word for file in "ab" for word in (place.path / file).read_text().split())
                assert {word for word in words if "-" in word} == place.edits
            changes = {agent.name: agent.changes for agent in self.root.handle.agents().agents}
            assert changes == {w.handle.forked.name: len({e[0] for e in w.edits ^ w.base}) for w in self.live}

    examples = settings().max_examples // 3
    run_state_machine_as_test(Model, settings=settings(stateful_step_count=40, max_examples=examples))
