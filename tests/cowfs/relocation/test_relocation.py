"""Files that name the parent's path, as the real tools write them."""

import os
import sys

import pytest

from tests.support.sandbox import BIN, files_of

OFFLINE = f"--no-index --find-links {BIN.parent / 'wheels'}"
PACKAGE = {
    ".gitignore": ".venv/\n*.egg-info/\n__pycache__/\n.pytest_cache/\n",
    "pyproject.toml": '[project]\nname = "demo"\nversion = "1"\n[tool.setuptools]\npackages = ["demo"]\n',
    "tests/test_demo.py": "import demo\ndef test(): assert demo.answer() == 42\n",
}
INSTALLERS = {
    "pip": (f"{sys.executable} -m venv .venv", f".venv/bin/pip install -q {OFFLINE}"),
    "uv": (f"uv venv -q --python {sys.executable}", f"uv pip install -q --python .venv {OFFLINE}"),
}


@pytest.mark.parametrize(
    ("installer", "source", "at"),
    [("pip", "demo", None), ("uv", "src/demo", None), ("uv", "demo", """it's a "$(touch x)" b""")],
)
def test_an_editable_install_runs_the_childs_code(box, installer, source, at):
    # setuptools writes a .pth file for a src layout, and a finder module for a flat one.
    layout = 'package-dir = {"" = "src"}\n' * source.startswith("src")
    box.commit(PACKAGE | {"pyproject.toml": PACKAGE["pyproject.toml"] + layout})
    box.commit({f"{source}/__init__.py": "def answer(): return 42\n"})
    create, install = INSTALLERS[installer]
    box.sh(f"{create}; {install} pytest -e .; .venv/bin/pytest -q")
    before = files_of(box.root)

    mount = box.fork("w", *(["--at", box.path / at] if at else []))
    box.sh(".venv/bin/pytest -q", mount)
    assert box.sh(". .venv/bin/activate; command -v python", mount) == f"{mount}/.venv/bin/python\n"
    assert box.json("status", "w")["changes"] == []
    box.sh(f"sed -i s/42/41+0/ {source}/__init__.py", mount)
    assert "assert 41 == 42" in box.run([".venv/bin/pytest", "-q"], mount, code=1).stdout
    box.sh(f"{install} wheel; .venv/bin/python -c 'import wheel'", mount)
    assert files_of(box.root) == before

    grandchild = box.fork("grandchild", cwd=mount) if not at else None
    if grandchild:
        box.sh(f"sed -i s/41+0/40+2/ {source}/__init__.py; .venv/bin/pytest -q", grandchild)
        box.sh("cowfs unmount w; cowfs mount w --at ../moved")
        found = box.sh(".venv/bin/python -Ic 'import demo; print(demo.__file__)'", box.path / "moved")
        assert found.startswith(str(box.path / "moved"))


def test_a_virtualenv_that_nobody_ignored_is_relocated_and_counts_as_unchanged(box):
    box.sh(f"{sys.executable} -m venv --without-pip env; rm -f env/.gitignore")
    before = files_of(box.root)
    mount = box.fork()
    assert box.sh(". env/bin/activate; echo $VIRTUAL_ENV", mount) == f"{mount}/env\n"
    box.sh("cowfs rebase w; cowfs publish w")
    assert box.sh(". env/bin/activate; echo $VIRTUAL_ENV", mount) == f"{mount}/env\n"
    assert files_of(box.root) == before


def test_pnpms_shims_name_the_mount(box):
    tool = {
        "package.json": '{"name": "tool", "version": "1.0.0", "bin": "cli.js"}',
        "cli.js": "#!/usr/bin/env node\nconsole.log(process.env.NODE_PATH)\n",
    }
    box.write(tool, box.path / "package")
    box.commit(
        {".gitignore": "node_modules/\n", "package.json": '{"dependencies": {"tool": "file:tool.tgz"}}'}
    )
    box.sh("tar czf tool.tgz -C .. package; pnpm install --offline --silent")
    assert str(box.root) in box.sh("node_modules/.bin/tool")
    mount = box.fork()
    for command in ("node_modules/.bin/tool", "pnpm exec tool"):
        path = box.sh(command, mount)
        assert str(mount) in path and str(box.root) not in path


@pytest.mark.parametrize(
    ("configure", "ignored"),
    [("cmake -B build", "build/"), ("cmake -B build", ""), ("meson setup build", "")],
)
def test_a_build_directory_is_left_out_and_fork_says_so(box, configure, ignored):
    box.commit(
        {
            ".gitignore": ignored,
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\n"
            "project(a C)\nadd_executable(app main.c)\n",
            "meson.build": "project('a', 'c')\nexecutable('app', 'main.c')\n",
            "main.c": "int main(void) { return 1; }\n",
        }
    )
    box.fork("early")
    build = f"{configure}; {'cmake --build' if 'cmake' in configure else 'ninja -C'} build"
    box.sh(build)
    before = files_of(box.root / "build")
    assert "left out the build directory build" in box.cowfs("fork", "w").stderr
    mount = box.cowfs("path", "w").stdout.strip()
    box.sh(f"cowfs rebase; test ! -e build; sed -i s/1/0/ main.c; {build}; build/app; cowfs publish", mount)
    assert files_of(box.root / "build") == before


def test_make_notices_a_header_that_it_knew_by_its_absolute_path(box):
    makefile = "x: x.c\n\tcc -MMD -I$(CURDIR)/include -o x x.c\n-include x.d\n"
    source = '#include "v.h"\nint main(void) { return V; }\n'
    box.commit({".gitignore": "x\n*.d\n", "Makefile": makefile, "x.c": source, "include/v.h": "#define V 1"})
    box.sh("make")
    box.sh("make -q; echo '#define V 0' > include/v.h; make; ./x", box.fork())


def test_cargo_rebuilds_only_crates_that_have_the_parents_path_built_in(box):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\n[dependencies]\n'.format
    box.write({"plain/Cargo.toml": package("plain"), "plain/src/lib.rs": ""})
    box.write({"scripted/Cargo.toml": package("scripted"), "scripted/src/lib.rs": ""})
    watch = 'println!("cargo:rerun-if-changed={}/input", std::env::var("CARGO_MANIFEST_DIR").unwrap())'
    box.write({"scripted/build.rs": f"fn main() {{ {watch} }}", "scripted/input": ""})
    box.write({"Cargo.toml": package("app") + 'plain.path = "plain"\nscripted.path = "scripted"\n'})
    box.commit({".gitignore": "target/\n", "src/main.rs": 'fn main() { print!(env!("CARGO_MANIFEST_DIR")) }'})
    box.sh("cargo build --offline")
    mount = box.fork()
    run = box.run(["cargo", "run", "--offline"], mount)
    assert run.stdout == str(mount)
    assert "Compiling scripted" in run.stderr and "Compiling plain" not in run.stderr


def test_absolute_symlinks_into_the_root_point_into_the_mount(box):
    box.commit({".gitignore": "*.link\n", "file": "parent"})
    box.sh("mkdir d; ln -s $PWD/file d/in.link; ln -s $PWD-other/file beside.link; ln -s $PWD/file source")
    forked = box.json("fork", "w")
    assert os.readlink(f"{forked['mount']}/beside.link") == f"{box.root}-other/file"
    box.sh("echo -n one > d/in.link; echo -n two >> source", forked["mount"])
    assert (box.root / "file").read_text() == "parent"
    assert box.changes() == {"file": "modified"}
    assert len(forked["warnings"]) == 1 and "symlink source" in forked["warnings"][0]


def test_a_merged_symlink_does_not_lead_back_to_where_it_came_from(box):
    box.commit({"file": "text"})
    mount = box.fork()
    box.sh("ln -s $PWD/file down; cowfs rebase w")
    box.sh("ln -s $PWD/file up; cowfs publish; cowfs rebase; cowfs publish", mount)
    for place in (box.root, mount):
        assert box.sh("readlink down up", place) == f"{place}/file\n" * 2
    assert box.changes() == {}


def test_fork_warns_of_an_environment_that_names_the_root(box):
    assert box.cowfs("fork", env={"VIRTUAL_ENV": f"{box.root}-other"}).stderr == ""
    assert "VIRTUAL_ENV names the root" in box.cowfs("fork", env={"VIRTUAL_ENV": f"{box.root}/.venv"}).stderr
    assert "PATH names" in box.cowfs("fork", env={"PATH": f"{os.environ['PATH']}:{box.root}/bin"}).stderr
