"""Cases about names and directories."""

import errno
import os
import shutil

from inotify_simple import INotify, flags

from qualification.project import LARGE, TEXT, Project, fails, same


def rename_delete(project: Project) -> None:
    mount = project.fork()
    (mount / "text").rename(mount / "src/moved")
    (mount / "untracked").unlink()
    fails("removing a full directory", errno.ENOTEMPTY, (mount / "src/deep").rmdir)
    shutil.rmtree(mount / "src/deep")
    (mount / "src/deep").mkdir()
    project.remount()
    same("the top", sorted(os.listdir(mount)), [".git", ".gitignore", "large", "out.o", "src"])
    same("a directory made again", os.listdir(mount / "src/deep"), [])
    same("a moved file", (mount / "src/moved").read_bytes(), TEXT)


def rename_before_hydration(project: Project) -> None:
    mount = project.fork()
    (mount / "large").rename(mount / "renamed")
    (mount / "src").rename(mount / "lib")
    project.sh("rm -r large src")
    project.remount()
    same("a file renamed before it was read", (mount / "renamed").read_bytes(), LARGE)
    same("a file in a renamed directory", (mount / "lib/deep/inner").read_bytes(), b"inner")


def nested_paths(project: Project) -> None:
    mount = project.fork()
    path = "/".join(["src/deep", *["with space é"] * 40, "n" * 255])
    project.write({path: b"deep"}, mount)
    project.remount()
    project.cowfs("publish", "w")
    same("a deep file", [(top / path).read_bytes() for top in (mount, project.root)], [b"deep"] * 2)


def large_directory_paging(project: Project) -> None:
    inherited, added = ({f"{kind}-{n}" for n in range(1500)} for kind in ("inherited", "added"))
    project.write(dict.fromkeys(inherited, ""), project.root / "src")
    directory = project.fork() / "src"
    project.write(dict.fromkeys(added, ""), directory)
    seen = []
    with os.scandir(directory) as entries:
        for entry in entries:
            seen.append(entry.name)
            if entry.name in inherited:
                os.unlink(entry.path)
    same("a listing read while deleting", sorted(seen), sorted({"deep", *inherited, *added}))
    same("the listing afterwards", sorted(os.listdir(directory)), sorted({"deep", *added}))


def watchers(project: Project) -> None:
    mount = project.fork()
    with INotify() as watcher:
        watcher.add_watch(mount, flags.CLOSE_WRITE | flags.DELETE | flags.MOVED_TO)
        project.sh("echo x > written; rm untracked", mount)
        (project.root / "arrived").write_bytes(b"from the parent")
        project.cowfs("rebase", "w")
        heard = {event.name: event.mask for event in watcher.read(timeout=1000)}
    wanted = {"written": flags.CLOSE_WRITE, "untracked": flags.DELETE, "arrived": flags.MOVED_TO}
    same("events", {name: heard.get(name) for name in wanted}, wanted)


def hard_links(project: Project) -> None:
    os.link(project.root / "large", project.root / "src/twin")
    mount = project.fork()
    project.sh("ln text src/link; echo more >> src/link; echo small > large", mount)
    project.remount()
    for one, other, data in (("text", "src/link", TEXT + b"more\n"), ("large", "src/twin", b"small\n")):
        found = (mount / other).stat()
        same(f"inode and count of {other}", (found.st_ino, found.st_nlink), ((mount / one).stat().st_ino, 2))
        both = [(mount / name).read_bytes() for name in (one, other)]
        same(f"the bytes of {one} and {other}", both, [data] * 2)


def symbolic_links(project: Project) -> None:
    (project.root / "inherited").symlink_to("src/deep")
    mount = project.fork()
    project.sh("ln -s ../text src/up; ln -s nowhere dangling; ln -s loop loop", mount)
    project.remount()
    same("a file through an inherited link", (mount / "inherited/inner").read_bytes(), b"inner")
    same("a file through a new link", (mount / "src/up").read_bytes(), TEXT)
    same("a dangling link", os.readlink(mount / "dangling"), "nowhere")
    fails("following a loop", errno.ELOOP, (mount / "loop").stat)


def case_behavior(project: Project) -> None:
    mount = project.fork()
    fails("opening a name in other letter case", errno.ENOENT, (mount / "TEXT").read_bytes)
    project.sh("echo upper > TEXT; mv large Large", mount)
    project.remount()
    both = [(mount / name).read_bytes() for name in ("text", "TEXT")]
    same("names that differ in case", both, [TEXT, b"upper\n"])
    same("a rename of case alone", {"large", "Large"}.intersection(os.listdir(mount)), {"Large"})
