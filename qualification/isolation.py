"""Cases about what must not pass between a workspace and its parent."""

import os
from contextlib import suppress

from qualification.project import LARGE, TEXT, Failed, Project, contents, same, unchanged


def snapshot(project: Project) -> None:
    mount = project.fork()
    project.sh("for f in text untracked out.o; do echo later > $f; done; rm large; echo later > added")
    project.sh("git commit -qa --amend -m later; git reflog expire --expire=now --all; git gc -q --prune=now")
    for name, data in {"text": TEXT, "large": LARGE, "untracked": b"new\n", "out.o": b"built\n"}.items():
        same(f"{name}, after the root changed it", (mount / name).read_bytes(), data)
    same("a file added after the fork exists", (mount / "added").exists(), False)


def surroundings(project: Project) -> None:
    project.sh("echo beside > ../library; mkdir ../shared; ln -s ../shared link.o; echo 1 > init.pid")
    mount, head = project.fork(), project.sh("git rev-parse HEAD")
    same("a file beside the checkout", project.sh("cat ../library", mount), "beside\n")
    same("what .git has", project.sh("git --git-dir .git/. rev-parse HEAD", mount), head)
    main = 'cat "$(git rev-parse --path-format=absolute --git-common-dir)/../untracked"'
    same("a file of the main worktree", project.sh(main, mount), "new\n")
    same("a link to the outside, or a live pid file", {"link.o", "init.pid"} & set(os.listdir(mount)), set())


def relocation(project: Project) -> None:
    project.sh('echo "echo written > $PWD/text" > script.o; printf "\\000$PWD" > binary.o')
    mount = project.fork()
    project.sh("sh script.o", mount)
    same("the root, after an inherited script ran", (project.root / "text").read_bytes(), TEXT)
    same("the mount, after an inherited script ran", (mount / "text").read_bytes(), b"written\n")
    same("binary data", (mount / "binary.o").read_bytes(), (project.root / "binary.o").read_bytes())


def escape_attempts(project: Project) -> None:
    (outside := project.path / "outside").mkdir()
    (project.root / "absolute.o").symlink_to(project.root / "text")
    mount = project.fork()
    project.write(dict.fromkeys(["absolute.o", "lib/.git/config", "src/deep/new"], "x"), mount)
    same("the root, after a write through an absolute link", (project.root / "text").read_bytes(), TEXT)
    project.cowfs("publish", "w")
    same("a .git was published", (project.root / "lib/.git").exists(), False)
    (mount / "src/deep/later").write_bytes(b"x")
    project.sh("rm -r src/deep; ln -s ../../outside src/deep")
    with suppress(Failed):
        project.cowfs("publish", "w")
    same("what a publish wrote through a symlink", os.listdir(outside), [])


def root_checkout_untouched(project: Project) -> None:
    before = contents(project.root)
    mount = project.fork()
    project.sh("echo x >> text; echo x | tee out.o new; chmod 700 large; mv src lib; rm untracked", mount)
    for command in ("capture", "status", "diff", "rebase", "discard"):
        project.cowfs(command, "w")
    unchanged(before, contents(project.root))


def git_administration_untouched(project: Project) -> None:
    status = project.sh("git status --porcelain=v2 --branch")

    def administration() -> set[tuple[str, object]]:
        # Without mtimes: git touches a shared object when it would otherwise write the same one.
        return {(name, data) for name, (_, _, data) in contents(project.root / ".git")}

    before = administration()
    mount = project.fork()
    same("git status in the mount", project.sh("git status --porcelain=v2 --branch", mount), status)
    project.sh("git switch -qc work; git add -A; git commit -qm work; git tag v1; git config a.b c", mount)
    project.sh("git gc -q; echo x >> text; git stash -q; git stash apply -q; git fsck", mount)
    project.cowfs("publish", "w")
    unchanged(before, administration())


def confinement(project: Project) -> None:
    mount, sibling = project.fork(), project.fork("sibling")
    outside = project.path / "outside"
    script = 'echo in > "$1/text"; git commit -qam in; (echo out > "$2") || true; ls "$3" || true'
    paths = map(str, (project.root, outside, sibling))
    seen = project.cowfs("exec", "w", "--confine", "--", "sh", "-c", script, "sh", *paths)
    texts = [(top / "text").read_bytes() for top in (mount, project.root)]
    same("a write to the root's path", texts, [b"in\n", TEXT])
    same("a commit made under confinement", project.sh("git log -1 --format=%s", mount), "in\n")
    same("a write elsewhere landed", outside.exists(), False)
    same("what was seen of another workspace", seen.stdout, "")
