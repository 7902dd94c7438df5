"""What a merge asks the applier to do."""

from typing import Literal

from msgspec import Struct

from cowfs.tree.entry import Entry

ConflictKind = Literal["text", "binary", "add/add", "modify/delete", "file/directory", "symlink", "obstacle"]


class Step(Struct, array_like=True, frozen=True):
    """Put `new` where `old` is. A directory is only ever made empty or removed when empty."""

    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def is_about_a_directory(self) -> bool:
        return any(entry and entry.is_dir for entry in (self.old, self.new))


class Clash(Struct, array_like=True, frozen=True):
    """A conflict at one path."""

    path: bytes
    kind: ConflictKind
    lines: tuple[int, int] | None = None


class Plan(Struct, frozen=True):
    # In order. They include the markers of text conflicts, so a publish must not run them then.
    steps: list[Step]
    conflicts: list[Clash]
    # The base once the plan is carried out: their source files, and the old base's ignored files.
    base: Entry

    @property
    def files(self) -> dict[bytes, Entry | None]:
        """What each file becomes."""
        return {step.path: step.new for step in self.steps if not step.is_about_a_directory}
