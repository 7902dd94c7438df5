"""Cases about names and directories."""

import errno
import os
import shutil

from inotify_simple import INotify, flags

from qualification.trial import LARGE, TEXT, Trial, fails, same, shell


def rename_delete(trial: Trial) -> None:
    mount = trial.fork()
    (mount / "text").rename(mount / "src/moved")
    (mount / "untracked").unlink()
    fails("removing a full directory", errno.ENOTEMPTY, (mount / "src/deep").rmdir)
    shutil.rmtree(mount / "src/deep")
    (mount / "src/deep").mkdir()
    trial.remount()
    same("the top", sorted(os.listdir(mount)), [".git", ".gitignore", "large", "out.o", "src"])
    same("a directory made again", os.listdir(mount / "src/deep"), [])
    same("a moved file", (mount / "src/moved").read_bytes(), TEXT)


def rename_before_hydration(trial: Trial) -> None:
    mount = trial.fork()
    (mount / "large").rename(mount / "renamed")
    (mount / "src").rename(mount / "lib")
    shell("rm -r large src", trial.root)
    trial.remount()
    same("a file renamed before it was read", (mount / "renamed").read_bytes(), LARGE)
    same("a file in a renamed directory", (mount / "lib/deep/inner").read_bytes(), b"inner")


def nested_paths(trial: Trial) -> None:
    mount = trial.fork()
    path = "/".join(["src/deep", *["with space é"] * 40, "n" * 255])
    (mount / path).parent.mkdir(parents=True)
    (mount / path).write_bytes(b"deep")
    trial.remount()
    trial.cowfs("publish", "w")
    same("a deep file", [(top / path).read_bytes() for top in (mount, trial.root)], [b"deep"] * 2)


def large_directory_paging(trial: Trial) -> None:
    inherited, added = ({f"{kind}-{n}" for n in range(1500)} for kind in ("inherited", "added"))
    for name in inherited:
        (trial.root / "src" / name).touch()
    directory = trial.fork() / "src"
    for name in added:
        (directory / name).touch()
    seen = []
    with os.scandir(directory) as entries:
        for entry in entries:
            seen.append(entry.name)
            if entry.name in inherited:
                os.unlink(entry.path)
    same("a listing read while deleting", sorted(seen), sorted({"deep", *inherited, *added}))
    same("the listing afterwards", sorted(os.listdir(directory)), sorted({"deep", *added}))


def watchers(trial: Trial) -> None:
    mount = trial.fork()
    with INotify() as watcher:
        watcher.add_watch(mount, flags.CLOSE_WRITE | flags.DELETE | flags.MOVED_TO)
        shell("echo x > written; rm untracked", mount)
        (trial.root / "arrived").write_bytes(b"from the parent")
        trial.cowfs("rebase", "w")
        heard = {event.name: event.mask for event in watcher.read(timeout=1000)}
    wanted = {"written": flags.CLOSE_WRITE, "untracked": flags.DELETE, "arrived": flags.MOVED_TO}
    same("events", {name: heard.get(name) for name in wanted}, wanted)


def hard_links(trial: Trial) -> None:
    os.link(trial.root / "large", trial.root / "src/twin")
    mount = trial.fork()
    shell("ln text src/link; echo more >> src/link; echo small > large", mount)
    trial.remount()
    for one, other, data in (("text", "src/link", TEXT + b"more\n"), ("large", "src/twin", b"small\n")):
        found = (mount / other).stat()
        same(f"inode and count of {other}", (found.st_ino, found.st_nlink), ((mount / one).stat().st_ino, 2))
        same(
            f"the bytes of {one} and {other}",
            [(mount / name).read_bytes() for name in (one, other)],
            [data] * 2,
        )


def symbolic_links(trial: Trial) -> None:
    (trial.root / "inherited").symlink_to("src/deep")
    mount = trial.fork()
    shell("ln -s ../text src/up; ln -s nowhere dangling; ln -s loop loop", mount)
    trial.remount()
    same("a file through an inherited link", (mount / "inherited/inner").read_bytes(), b"inner")
    same("a file through a new link", (mount / "src/up").read_bytes(), TEXT)
    same("a dangling link", os.readlink(mount / "dangling"), "nowhere")
    fails("following a loop", errno.ELOOP, (mount / "loop").stat)


def case_behavior(trial: Trial) -> None:
    mount = trial.fork()
    fails("opening a name in other letter case", errno.ENOENT, (mount / "TEXT").read_bytes)
    shell("echo upper > TEXT; mv large Large", mount)
    trial.remount()
    same(
        "names that differ in case", [(mount / n).read_bytes() for n in ("text", "TEXT")], [TEXT, b"upper\n"]
    )
    same("a rename of case alone", {"large", "Large"}.intersection(os.listdir(mount)), {"Large"})
