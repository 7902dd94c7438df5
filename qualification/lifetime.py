"""Cases about a workspace over time: builds, crashes and restarts."""

import os
import shutil

from qualification.trial import LARGE, Failed, Trial, contents, eventually, same, shell


def crash_detach_recovery(trial: Trial) -> None:
    mount = trial.fork()
    (mount / "closed").write_bytes(LARGE)
    shell("echo more >> text; mv src lib; rm untracked", mount)
    before, pid = contents(mount), trial.provider(mount)["pid"]
    trial.kill_provider(mount)

    def is_back() -> bool:
        try:
            return trial.provider(mount)["pid"] != pid and bool(os.statvfs(mount))
        except (OSError, StopIteration):
            return False

    eventually("the mount's return", is_back)
    same("changed files", {name for name, _ in contents(mount).items() ^ before.items()}, set())


def mount_restoration(trial: Trial) -> None:
    mount = trial.fork()
    shell("echo more >> text; echo rebuilt > out.o", mount)
    before = contents(mount)
    trial.cowfs("daemon", "stop")
    same("it is still mounted after `daemon stop`", mount.is_mount(), False)
    trial.cowfs("agents")
    same("changed files", {name for name, _ in contents(mount).items() ^ before.items()}, set())


def compiler(trial: Trial) -> None:
    if shutil.which("cc") is None:
        raise Failed("there is no C compiler: install gcc")
    (trial.root / "main.c").write_text(
        '#include <stdio.h>\n#include "word.h"\nint main(void) { puts(WORD); }\n'
    )
    (trial.root / "word.h").write_text('#define WORD "parent"\n')
    mount = trial.fork()
    build = "cc -c main.c; cc -o app main.o; ./app"
    same("a program built in the mount", shell(build, mount), "parent\n")
    (mount / "word.h").write_text('#define WORD "child"\n')
    same("the program built again", shell(build, mount), "child\n")
