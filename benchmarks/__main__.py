"""Time whole commands, in interleaved rounds, and check what each one produced."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from shlex import join, quote

from benchmarks import builds, inputs, merging
from benchmarks.inputs import sh
from benchmarks.peers import Cowfs, FuseOverlay, Peer, Worktree
from benchmarks.table import Table

SEARCH = "rg --no-ignore --count-matches static | sort | cksum"
WALK = "find . -name .git -prune -o -type f -printf '%s %p\\n' | sort | cksum"


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument("--directory", type=Path, default=Path("/var/tmp/cowfs-bench"), help="for the inputs")
    parser.add_argument("--tree", type=Path, help="a git checkout to clone in place of the Linux source")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["peers", "scaling", "builds", "merging"])
    options = parser.parse_args()
    if missing := [tool for tool in ("rg", "fuse-overlayfs") if not shutil.which(tool)]:
        sys.exit(f"{' and '.join(missing)} not found: run `make bench`, which installs them")
    options.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.directory) as name:
        scratch = Path(name)
        (scratch / ".gitconfig").write_text(
            "[user]\nname = bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n"
        )
        for variable, default in (("RUSTUP_HOME", "~/.rustup"), ("CARGO_HOME", "~/.cargo")):
            os.environ.setdefault(variable, os.path.expanduser(default))
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.environ.update(HOME=name, XDG_CONFIG_HOME=name, COWFS_HOME=f"{name}/state", PATH=path)
        tree = (
            inputs.clone(options.directory, options.tree.resolve())
            if options.tree
            else inputs.linux(options.directory)
        )
        files = sh("git ls-files -z", tree).count("\0")
        machine = f"Linux {platform.release()}, {os.cpu_count()} cores"
        print(f"{tree.name}: {files:,} files; {machine}; {options.rounds} rounds")
        try:
            if options.only in (None, "peers"):
                print("\n" + against_peers(tree, scratch, inputs.archive(options.directory), options.rounds))
            if options.only in (None, "builds"):
                print(
                    "\n"
                    + builds.compare(options.directory, scratch, options.rounds, with_linux=not options.tree)
                )
            if options.only in (None, "scaling"):
                print("\n" + scaling(inputs.small(options.directory), tree, options.rounds * 5))
            if options.only in (None, "merging"):
                print("\n" + merging.many_agents(inputs.small(options.directory), options.rounds * 5))
                print("\n" + merging.large_rebase(scratch, options.rounds))
        finally:
            sh("cowfs daemon stop", scratch)


def ten_files(tree: Path) -> str:
    files = sh("git ls-files -z --stage", tree).split("\0")
    regular = [line.partition("\t")[2] for line in files if line.startswith("100644")]
    return join(regular[:: len(regular) // 10][:10])


def against_peers(tree: Path, scratch: Path, archive: Path, rounds: int) -> str:
    table = Table()
    peers = [Cowfs(tree, scratch), Worktree(tree, scratch), FuseOverlay(tree, scratch)]
    for number in range(rounds):
        for peer in peers[number % 3 :] + peers[: number % 3]:
            print(f"round {number + 1}: {peer.name}", file=sys.stderr)
            sh('cowfs daemon stop; rm -rf "$COWFS_HOME"', tree)
            # Each peer starts with the tree in the page cache and nothing waiting to be written.
            sh("git status --short; git grep -c static; sync", tree)
            work_in_a_fork(table, peer, archive)
            whole_cycle(table, peer)
    return table.markdown([peer.name for peer in peers])


def work_in_a_fork(table: Table, peer: Peer, archive: Path) -> None:
    def step(row: str, script: str) -> None:
        before = peer.requests()
        table.time(row, peer.name, script, peer.path, alike=True)
        if before is not None and (after := peer.requests()) is not None:
            table.count(row, after - before)

    table.time("first fork, daemon not running", peer.name, peer.fork(), peer.tree)
    step("first `git status`", "git status --short")
    sh("git status --short", peer.path)
    step("third `git status`", "git status --short")
    sh(peer.discard(), peer.tree)
    sh(peer.fork(), peer.tree)
    step("first `rg`", SEARCH)
    step("second `rg`", SEARCH)
    sh(SEARCH, peer.path)
    step("fourth `rg`", SEARCH)
    step("`find` with sizes, after reading", WALK)
    step("`find` again", WALK)
    step("untar 6,000 small files", f"tar xf {quote(str(archive))} && ls unpacked/d7 | wc -l")
    step("`rm -rf` them", "rm -rf unpacked && test ! -e unpacked")
    step("8,192 writes of 4 KiB", "dd if=/dev/zero of=pages bs=4k count=8192 && stat -c %s pages")
    step("write 256 MiB", "dd if=/dev/zero of=large bs=1M count=256 && stat -c %s large")
    sh("rm pages large", peer.path)
    sh(f"{peer.discard()}; sync", peer.tree)


def whole_cycle(table: Table, peer: Peer) -> None:
    files, head = ten_files(peer.tree), sh("git rev-parse HEAD", peer.tree).strip()
    total = table.time("later fork", peer.name, peer.fork(), peer.tree)
    total += table.time("edit ten files", peer.name, f"sed -i '$a published' {files}", peer.path)
    if publish := peer.publish():
        total += table.time("publish ten files", peer.name, publish, peer.tree)
        assert sh(f"tail -qn1 {files}", peer.tree) == "published\n" * 10
    total += table.time("discard", peer.name, peer.discard(), peer.tree)
    if publish:
        table.add("fork, edit, publish and discard", peer.name, total)
        sh(f"git reset -q --hard {head}", peer.tree)


def scaling(small: Path, large: Path, rounds: int) -> str:
    """The same commands on a small tree and on the large one."""
    table = Table()
    trees = {"1,000 files": small, large.name: large}
    files = {tree: ten_files(tree) for tree in trees.values()}
    mounts = {tree: Path(sh("cowfs fork scaling", tree).strip()) for tree in trees.values()}
    try:
        for number in range(rounds):
            for column, tree in trees.items():
                sh(f"sed -i '$a captured {number}' {files[tree]}", mounts[tree])
                table.time("capture ten files", column, "cowfs capture scaling", tree)
                sh(f"sed -i '$a published {number}' {files[tree]}", mounts[tree])
                for command in ("status", "diff", "publish", "rebase", "log", "path"):
                    table.time(command, column, f"cowfs {command} scaling", tree)
                assert sh(f"tail -qn1 {files[tree]}", tree) == f"published {number}\n" * 10
                for command in (
                    "agents",
                    "exec scaling -- true",
                    "fork other",
                    "unmount other",
                    "mount other",
                    "discard other",
                ):
                    table.time(command.split()[0], column, f"cowfs {command}", tree)
    finally:
        for tree in trees.values():
            sh("git reset -q --hard", tree)
    return table.markdown(list(trees))


main()
