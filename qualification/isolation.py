"""Cases about what must not pass between a workspace and its parent."""

import os
from contextlib import suppress

from qualification.trial import LARGE, TEXT, Failed, Trial, contents, same, shell


def snapshot(trial: Trial) -> None:
    mount = trial.fork()
    shell("for f in text untracked out.o; do echo later > $f; done; rm large; echo later > added", trial.root)
    shell(
        "git commit -qa --amend -m later; git reflog expire --expire=now --all; git gc -q --prune=now",
        trial.root,
    )
    for name, data in {"text": TEXT, "large": LARGE, "untracked": b"new\n", "out.o": b"built\n"}.items():
        same(f"{name}, after the root changed it", (mount / name).read_bytes(), data)
    same("a file added after the fork exists", (mount / "added").exists(), False)


def escape_attempts(trial: Trial) -> None:
    outside = trial.directory / "outside"
    outside.mkdir()
    (trial.root / "absolute.o").symlink_to(trial.root / "text")
    mount = trial.fork()
    shell(
        "echo through > absolute.o; mkdir -p lib/.git; echo x > lib/.git/config; echo x > src/deep/new", mount
    )
    same("the root, after a write through an absolute link", (trial.root / "text").read_bytes(), TEXT)
    trial.cowfs("publish", "w")
    same("a .git was published", (trial.root / "lib/.git").exists(), False)
    (mount / "src/deep/later").write_bytes(b"x")
    shell("rm -r src/deep; ln -s ../../outside src/deep", trial.root)
    with suppress(Failed):
        trial.cowfs("publish", "w")
    same("what a publish wrote through a symlink", os.listdir(outside), [])


def root_checkout_untouched(trial: Trial) -> None:
    before = contents(trial.root)
    mount = trial.fork()
    shell("echo x >> text; echo x > out.o; chmod 700 large; mv src lib; rm untracked; echo x > new", mount)
    for command in ("capture", "status", "diff", "rebase", "discard"):
        trial.cowfs(command, "w")
    same("changed files", {name for name, _ in contents(trial.root).items() ^ before.items()}, set())


def git_administration_untouched(trial: Trial) -> None:
    status = shell("git status --porcelain=v2 --branch", trial.root)

    def administration() -> set[tuple[str, bytes]]:
        # Not times: git refreshes those of an object that it shares and would have written.
        return {(name, data) for name, (_, _, data) in contents(trial.root / ".git").items()}

    before = administration()
    mount = trial.fork()
    same("git status in the mount", shell("git status --porcelain=v2 --branch", mount), status)
    shell(
        "git switch -qc work; git add -A; git commit -qm work; git tag v1; git config a.b c; git gc -q", mount
    )
    shell("echo x >> text; git stash -q; git stash apply -q; git fsck", mount)
    trial.cowfs("publish", "w")
    same("changed files", {name for name, _ in administration() ^ before}, set())


def confinement(trial: Trial) -> None:
    mount, sibling = trial.fork(), trial.fork("sibling")
    outside = trial.directory / "outside"
    script = (
        'echo in > "$1/text"; git commit -qam in; (echo out > "$2") 2>/dev/null; ls "$3" 2>/dev/null; true'
    )
    seen = trial.cowfs(
        "exec", "w", "--confine", "--", "sh", "-c", script, "sh", *map(str, (trial.root, outside, sibling))
    )
    same(
        "a write to the root's path",
        [(top / "text").read_bytes() for top in (mount, trial.root)],
        [b"in\n", TEXT],
    )
    same("a commit made under confinement", shell("git log -1 --format=%s", mount), "in\n")
    same("a write elsewhere landed", outside.exists(), False)
    same("what was seen of another workspace", seen, "")
