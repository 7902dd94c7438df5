"""Real tools do the same in a mount as on the disk."""

import sys

import pytest

from tests.support.sandbox import BIN, LINES, files_of

NODE = {
    "package/package.json": '{"name": "dep", "version": "1.0.0", "bin": "cli.js"}',
    "package/cli.js": "#!/usr/bin/env node\nconsole.log(6 * 7)\n",
    "package.json": '{"name": "app", "dependencies": {"dep": "file:dep.tgz"}}',
}
TREE = {f"tree/d{n % 7}/f{n}": LINES * n for n in range(60)}
PREPARE_TREE = "ln tree/d1/f1 tree/hard; ln -s d2 tree/soft; chmod 750 tree/d3; touch -d 2001-02-03 tree/d4/*"
LIST = "find {} -type f -printf '%P %m %n %s\\n' | sort | cksum; stat -c %Y {}/d4/f4"

# The files to start with, the work, and what it must print at least.
WORK = {
    "gcc and make": (
        {
            "Makefile": "app: app.o lib.a\nlib.a: lib.o\n\tar rcs $@ $^\n",
            "lib.c": "int f(void) { return 42; }\n",
        }
        | {"app.c": '#include <stdio.h>\nint f(void);\nint main(void) { printf("%d", f()); }\n'},
        "make -sj2; ./app; make -q; sed -i s/42/43/ lib.c; make -s; ./app",
        "4243",
    ),
    "cargo": (
        {
            "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n',
            "src/main.rs": 'fn main() { print!("42") }',
        },
        "cargo run -q --offline; sed -i s/42/43/ src/main.rs; cargo run -q --offline",
        "4243",
    ),
    "go": (
        {"go.mod": "module a\n\ngo 1.18\n", "main.go": "package main\nfunc main() { print(42) }\n"},
        "go build; ./a 2>&1; sed -i s/42/43/ main.go; go build; ./a 2>&1",
        "4243",
    ),
    "npm": (
        NODE,
        "tar czf dep.tgz package; npm install -s --offline; npm ci -s --offline; node_modules/.bin/dep",
        "42",
    ),
    "pnpm": (NODE, "tar czf dep.tgz package; pnpm install --silent --offline; pnpm exec dep", "42"),
    "pytest in a venv": (
        {"test_it.py": "def test(): assert 6 * 7 == 42\n"},
        f"uv venv -q --python {sys.executable}; uv pip install -q --no-index -f {BIN.parent}/wheels pytest;"
        ".venv/bin/pytest -q | grep -o '1 passed'",
        "1 passed",
    ),
    "vim and sed": (
        {"a": LINES, "b": LINES},
        "chmod 640 a; ln b twin; for f in a b; do vim -Nu NONE -es -c 'set backup' -c 2d -c wq $f; done;"
        "sed -i.old 1d a; head -qn1 a twin; stat -c '%n %a %h %s' *",
        "line 3\nline 1\na 640",
    ),
    "a file watcher": (
        {"dir/a": ""},
        "mkfifo ../events$$; inotifywait -mr -e create,close_write,move,delete dir > ../events$$ 2>&1 &"
        "exec < ../events$$; read; read; echo > dir/b; mv dir/b dir/a; rm dir/a; head -5; kill $!",
        "dir/ MOVED_TO a\ndir/ DELETE a",
    ),
    "SQLite": (
        {},
        'for mode in delete wal; do sqlite3 $mode.db "pragma journal_mode=$mode; create table t(n);'
        "insert into t select randomblob(value) from generate_series(1, 2000);"
        "delete from t where rowid % 2;"
        'vacuum; select count(*) from t; pragma integrity_check"; done',
        "wal\n1000\nok",
    ),
    "tar": (
        TREE,
        f"{PREPARE_TREE}; mkdir out; tar c tree | tar xC out; {LIST.replace('{}', 'out/tree')}",
        "9811",
    ),
    "rsync": (
        TREE,
        f"{PREPARE_TREE}; rsync -aHX tree/ out; rm -r tree/d5; echo >> tree/d6/f6;"
        "rsync -aHX --delete tree/ out;"
        f"diff -r tree out; {LIST.replace('{}', 'out')}",
        "9811",
    ),
}


@pytest.mark.parametrize("tool", WORK)
def test_the_same_work_gives_the_same_result(box, tool):
    files, script, expected = WORK[tool]
    box.commit(files)
    before = files_of(box.root)
    in_the_mount = box.sh(script, box.fork())
    assert files_of(box.root) == before
    assert expected in in_the_mount
    assert in_the_mount == box.sh(script)
