"""Hard links and symlinks that lead out of a root."""

import os


def test_a_fork_has_what_was_written_through_a_link_that_is_gone(box):
    box.commit({f"f{n}": "old" for n in range(600)})
    box.fork("first")
    os.link(box.root / "f0", box.path / "link")
    with open(box.path / "link", "w") as file:
        (box.path / "link").unlink()
        box.fork("second")
        file.write("late")
    box.sh("ln f1 ../link; printf new > ../link; rm ../link")
    assert box.sh("cat f0 f1", box.fork()) == "latenew"


def test_a_symlink_from_the_root_into_a_mount_is_not_followed(box):
    box.commit({"src/a": "one", ".gitignore": "*.o", ".cowfs.toml": "keep_budget_mb = 0"})
    box.write({"src/out.o/a": "built"})
    mount = box.fork()
    box.sh(f"mv src ../old; ln -s {mount}/src src")
    assert box.sh("timeout 10 sh -c 'cat src/a; ls src/out.o'", mount) == "one"
