"""How many inotify watches a root takes, and that no write is missed with fewer."""

import os
from pathlib import Path

import pytest

from cowfs.root import sources, watcher
from tests.support.sandbox import files_of


def watches(reader):
    return Path(f"/proc/self/fdinfo/{reader.root.watcher.inotify.fileno()}").read_text().count("inotify wd")


@pytest.mark.parametrize(("limit", "most"), [(1000, 81), (100, 50), (50, 0)])
def test_watches_are_left_for_others_and_no_write_is_missed(checkout, library, monkeypatch, limit, most):
    (checkout.path / "limit").write_text(str(limit))
    monkeypatch.setattr(watcher, "_LIMITS", [checkout.path / "limit"])
    checkout.write({f"d{n}/file": "old" for n in range(40)})
    with library.reader(checkout.root) as reader:
        for text in ("one", "two", "three"):
            reader.scan()
            reader.scan()
            assert watches(reader) == most
            checkout.sh(f"for file in */file; do ln $file ../link; printf {text} > ../link; rm ../link; done")
            assert {data for _, data in library.files(reader.scan()).values()} == {text.encode()}


def test_a_large_root_needs_no_watch_for_each_file_where_fanotify_is_allowed(checkout, library, monkeypatch):
    monkeypatch.setattr(sources, "LARGE", 10)
    checkout.write({f"d/{n}": "old" for n in range(20)})
    with library.reader(checkout.root) as reader:
        reader.scan()
        reader.scan()
        assert watches(reader) == (2 if reader.sources.has_events else 22)
        checkout.sh(
            "ln d/0 ../gone; printf new > ../gone; rm ../gone; ln d/1 ../stays; printf new > ../stays"
        )
        os.link(checkout.root / "d/2", checkout.path / "open")
        with open(checkout.path / "open", "w") as file:
            (checkout.path / "open").unlink()
            assert library.files(reader.scan()) == files_of(checkout.root)
            file.write("late")
        checkout.sh("printf newer > ../stays")
        assert library.files(reader.scan()) == files_of(checkout.root)
