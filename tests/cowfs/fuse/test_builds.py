"""Builds in a mount start from the parent's dependencies and outputs, and leave them alone."""

from tests.support.sandbox import files_of

C_PROJECT = {
    ".gitignore": "*.o\napp\n.env\ngenerated.h\nnode_modules/\n",
    "Makefile": "app: main.o other.o\n\tcc -o app main.o other.o\n",
    "main.c": '#include <stdio.h>\nint other(void);\nint main(void) { printf("%d", other()); }\n',
    "other.c": "int other(void) { return 1; }\n",
}


def test_a_child_builds_and_tests_with_no_install(box):
    box.commit(C_PROJECT | {"other.c": '#include "generated.h"\nint other(void) { return ANSWER; }\n'})
    box.write({".env": "EXPECTED=42", "generated.h": "#define ANSWER 42\n"})
    box.write({"node_modules/check/cli": '#!/bin/sh\n[ "$1" = "$2" ] && echo passed\n'})
    box.sh(
        "chmod +x node_modules/check/cli; mkdir node_modules/.bin; ln -s ../check/cli node_modules/.bin/check"
    )
    mount = box.fork()
    assert box.sh("make -s; . ./.env; node_modules/.bin/check $(./app) $EXPECTED", mount) == "passed\n"
    assert not (box.root / "app").exists()


def test_reinstalling_node_modules_leaves_the_parents_alone(box):
    box.commit({".gitignore": "node_modules/\n"})
    box.write({f"node_modules/p{n}/index.js": "one" for n in range(50)})
    before = files_of(box.root)
    mount = box.fork()
    box.sh("rm -rf node_modules; mkdir -p node_modules/p1; echo two > node_modules/p1/index.js", mount)
    box.sh("cowfs publish w; cowfs discard w")
    assert files_of(box.root) == before


def test_builds_start_warm_and_notice_what_is_merged(box):
    box.commit(C_PROJECT)
    box.sh("make")
    mount, sibling = box.fork(), box.fork("sibling")
    box.sh("make -q", mount)
    # An old mtime must not travel with the file.
    box.sh("sed -i s/1/2/ other.c; touch -d 2001-01-01 other.c; cowfs publish", mount)
    box.cowfs("rebase", "sibling")
    for place in (box.root, sibling):
        rebuilt = box.sh("make; ./app", place)
        assert "other.c" in rebuilt and "main.c" not in rebuilt and rebuilt.endswith("2")
