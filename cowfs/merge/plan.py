"""What a merge asks the applier to do."""

from typing import Literal, NamedTuple

from msgspec import Struct

from cowfs.tree.entry import Entry

ConflictKind = Literal[
    "text",
    "binary",
    "driver",
    "add/add",
    "modify/delete",
    "rename",
    "file/directory",
    "symlink",
    "mode",
    "hard link",
    "special file",
    "obstacle",
]


class Step(Struct, array_like=True, frozen=True, gc=False):
    """One change of a plan: put `new` where `old` is. Directories are only made or removed empty."""

    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def is_about_a_directory(self) -> bool:
        return bool((self.old and self.old.is_dir) or (self.new and self.new.is_dir))


class Track(NamedTuple):
    """One file: its name after the merge, and in each of the three trees."""

    path: bytes
    base: bytes | None
    ours: bytes | None
    theirs: bytes | None

    @classmethod
    def in_place(cls, path: bytes) -> "Track":
        return cls(path, path, path, path)


class Version(Struct, array_like=True, frozen=True):
    path: bytes
    mode: int
    size: int
    source_id: bytes


class Clash(Struct, array_like=True, frozen=True):
    """A conflict at one path. Ours is the target."""

    path: bytes
    kind: ConflictKind
    base: Version | None
    ours: Version | None
    theirs: Version | None
    lines: tuple[int, int] | None = None
    # Whether something that no merge carries is in the way, so that no rebase could resolve it.
    blocks: bool = False


class Plan(Struct, frozen=True):
    # The steps, in order. They write the markers of text conflicts, so a publish with any must not run them.
    steps: list[Step]
    conflicts: list[Clash]
    # The base once the plan is carried out: their source files, and the old base's ignored files.
    base: Entry
    # New files that went along with a directory that the other side renamed.
    carried: dict[bytes, bytes] = {}
    # Our entries for ignored files that they changed to the same bytes, which only reading could tell.
    alike: dict[bytes, Entry] = {}
    # For each name that a renamed file had in any of the three trees, the name that it ends up with.
    renamed: dict[bytes, bytes] = {}

    @property
    def files(self) -> dict[bytes, Entry | None]:
        """The new entry of each file that the plan changes, or None if it deletes the file."""
        return {step.path: step.new for step in self.steps if not step.is_about_a_directory}
