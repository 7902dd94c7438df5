"""The trees that are measured. They are made once and reused."""

import shlex
import subprocess
import sys
from pathlib import Path

_AS_NOBODY = "-c user.name=bench -c user.email=bench@example.invalid"
LINUX_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")


def sh(script: str, cwd: Path) -> str:
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"failed in {cwd}: {script}\n{done.stderr}")
    return done.stdout


def _commit(tree: Path) -> None:
    # Add ignored files too, so that a worktree has the same files as the other copies.
    sh("git init -qb main && git add -Af && git commit -qm import && git gc -q", tree)


def linux(directory: Path) -> Path:
    tree = directory / "linux-source-6.1"
    if not (tree / ".git").exists():
        if not LINUX_SOURCE.exists():
            sys.exit(f"{LINUX_SOURCE} is missing: install linux-source-6.1, or name a checkout with --tree")
        # Debian's rule ignores the whole tree.
        sh(rf"tar xf {LINUX_SOURCE} && sed -i '\|^/\*$|d' {tree.name}/.gitignore", directory)
        _commit(tree)
    return tree


def clone(directory: Path, checkout: Path) -> Path:
    """The benchmark publishes and resets, so it never runs in the user's own checkout."""
    tree = directory / f"clone-{checkout.name}"
    if not tree.exists():
        subprocess.run(["git", "clone", "-q", checkout, tree], check=True)
    return tree


def small(directory: Path) -> Path:
    tree = directory / "small"
    if not (tree / ".git").exists():
        for number in range(1000):
            path = tree / f"part{number % 10}/module{number % 70}/file{number}.c"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"static int value{number};\n" * 200)
        _commit(tree)
    return tree


def project(directory: Path, name: str, files: dict[str, str], prepare: str) -> Path:
    tree = directory / name
    if not (tree / ".git").exists():
        for path, text in files.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(text)
        sh(f"{prepare}; git init -qb main; git add -A; git {_AS_NOBODY} commit -qm import", tree)
    return tree


def archive(directory: Path) -> Path:
    """A tar archive of 6,000 small files in 200 directories."""
    tar = directory / "small-files.tar"
    if not tar.exists():
        for number in range(6000):
            path = directory / f"unpacked/d{number % 200}/f{number}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"line {number}\n" * (number % 500))
        sh(f"tar cf {tar.name} unpacked && rm -r unpacked", directory)
    return tar


def ten_files(tree: Path) -> str:
    files = sh("git ls-files -z --stage", tree).split("\0")
    regular = [line.partition("\t")[2] for line in files if line.startswith("100644")]
    return shlex.join(regular[:: len(regular) // 10][:10])


def large_file(directory: Path) -> Path:
    return project(directory, "large-file", {".gitignore": "large\n"}, "head -c 256M /dev/urandom > large")


def javascript(directory: Path) -> Path:
    """A JavaScript project with npm's cache beside it, so that `npm ci` needs no network."""
    packages = "eslint@8 webpack@5 typescript@5 jest@29 date-fns@2 lodash@4 rxjs@7 core-js@3"
    options = "--silent --no-audit --cache ../javascript-cache"
    # `npm ci` asks the registry for other documents than `npm install` does.
    install = f"npm install {options} {packages} && npm ci {options}"
    files = {".gitignore": "node_modules\n", "package.json": "{}\n", ".npmrc": "ignore-scripts=true\n"}
    return project(directory, "javascript", files, install)


def sandfs(directory: Path) -> Path:
    """Install sandfs, and return the directory of its program. The program is missing if that failed."""
    if not (directory / "sandfs").exists():
        subprocess.run(["cargo", "install", "-q", "--root", directory / "sandfs", "sandfs-cli"], check=False)
    return directory / "sandfs/bin"
