"""The private repository behind `cowfs git` in a root, or in a workspace that has no other."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from cowfs.git import private, program
from cowfs.git.repository import Repository
from cowfs.home import Home
from cowfs.tree.contents import Contents
from mountd.state.records import Place, Root


def history_of(home: Home, place: Place) -> bytes:
    return os.fsencode(home.private_git(place.id)) + b"/history"


def private_history(home: Home, contents: Contents, place: Place) -> bytes:
    """The git directory of a place's private history, made anew from the root's until it has its own."""
    git_dir = history_of(home, place)
    source = Repository.at(place.path) if isinstance(place, Root) else None
    own = Repository.private(place.path, git_dir, source.algorithm if source else "sha1")
    note = Path(os.fsdecode(git_dir), "cowfs-origin")
    if source is None:
        if not note.exists():
            program.run(["init", "-q", "--bare", git_dir])
            own.run("config", "core.bare", "false")
            note.write_text("none none")
        return git_dir
    theirs = _state(source)
    if note.exists():
        was_theirs, was_own = note.read_text().split()
        if theirs == was_theirs or _state(own) != was_own:
            return git_dir
        note.unlink()
    # Its objects and reflogs stay, for commits that no ref names any more.
    for name in (b"refs", b"hooks"):
        shutil.rmtree(git_dir + b"/" + name, ignore_errors=True)
    for name in (b"index", private.BASE_INDEX):
        with suppress(FileNotFoundError):
            os.unlink(git_dir + b"/" + name)
    private.create(source, own, contents.pool(place.id, source.algorithm))
    note.write_text(f"{theirs} {_state(own)}")
    return git_dir


def _state(repository: Repository) -> str:
    questions = (["for-each-ref"], ["ls-files", "-z", "--stage"], ["config", "-z", "--local", "--list"])
    answers = [repository.run(*question) for question in questions]
    return blake3(repr((repository.head(), answers)).encode()).hexdigest()
