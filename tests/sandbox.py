"""A project, a state directory and the real `cowfs` command."""

import json
import os
import shlex
import stat
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import cowfs
from cowfs.system.linux import mounts

BIN = Path(sys.executable).parent
NOBODY = 65534
LINES = "".join(f"line {number}\n" for number in range(1, 11))


class Sandbox:
    def __init__(self, path, prefix=()):
        self.path = path
        self.root = path / "project"
        self.prefix = list(prefix)
        self.expected_errors = False
        self.run(["mkdir", self.root], cwd=path)

    @property
    def home(self):
        return Path(os.environ["COWFS_HOME"])

    def run(self, command, cwd=None, code=0, env=None, input=None):
        # `env -C`, because the directory may exist only in the user's mount namespace.
        result = subprocess.run(
            [*self.prefix, "/usr/bin/env", "-C", cwd or self.root, *command],
            env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **(env or {})},
            input=input,
            stdin=subprocess.DEVNULL if input is None else None,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=100,
        )
        assert code is None or result.returncode == code, f"{command}\n{result.stdout}\n{result.stderr}"
        return result

    def sh(self, script, cwd=None, **options):
        return self.run(["bash", "-euo", "pipefail", "-c", script], cwd, **options).stdout

    def cowfs(self, *words, **options):
        return self.run([BIN / "cowfs", *words], **options)

    def json(self, *words, **options):
        return json.loads(self.cowfs("--json", *words, **options).stdout)

    def refused(self, *words, code=2, **options):
        """The two lines of an error, after checking that there is nothing else."""
        lines = self.cowfs(*words, code=code, **options).stderr.splitlines()
        assert [line.split(":")[0] for line in lines] == ["error", "hint"], lines
        return "\n".join(lines)

    def fork(self, name="w", *words, **options):
        return Path(self.cowfs("fork", name, *words, **options).stdout.removesuffix("\n"))

    def write(self, files, top=None):
        for name, content in files.items():
            path = (top or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files):
        self.write(files)
        # git's index vouches only for files that are older than it.
        time.sleep(0.02)
        self.sh("git init -q && git add -A && git commit -q --allow-empty -m change")

    def changes(self, name="w"):
        return {change["path"]: change["status"] for change in self.json("status", name)["changes"]}

    def provider(self, name="w"):
        return next(each for each in cowfs.daemon_status().providers if each.name == name)

    def close(self):
        try:
            if not self.expected_errors and not self.prefix and (self.home / "mountd.sock").exists():
                assert cowfs.fsck().problems == []
        finally:
            self._stop()

    def _stop(self):
        try:
            self.cowfs("daemon", "stop", cwd=self.path, code=None)
        finally:
            for mount in mounts():
                if mount.path.startswith(os.fsencode(self.path)) and mount.kind == b"fuse.cowfs":
                    subprocess.run(["fusermount3", "-uz", mount.path], check=False)
        log = self.home / "mountd.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        assert self.expected_errors or not any(word in text for word in ("ERROR", "Traceback", "Warning")), (
            text
        )


def kill(pid):
    process = psutil.Process(pid)
    process.kill()
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)


def wait_for(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def drop_kernel_caches(mount):
    """Make the kernel forget what it can of a mount. Without root, only the pages of its files."""
    if os.geteuid() == 0:
        # Remounting evicts the unused dentries and inodes of this one filesystem.
        subprocess.run(["mount", "-i", "-o", "remount,nosuid,nodev,noatime", mount], check=True)
        return
    for directory, _, names in os.walk(os.fsdecode(mount)):
        for path in (Path(directory, name) for name in names):
            if stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def files_of(top, directories=False):
    """Mode and content by relative path, without .git."""
    found = {}
    for directory, subdirectories, names in os.walk(top):
        subdirectories[:] = [name for name in subdirectories if name != ".git"]
        for path in (Path(directory, name) for name in [*subdirectories, *names] if name != ".git"):
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[str(path.relative_to(top))] = (mode, os.readlink(path))
            elif directories or not stat.S_ISDIR(mode):
                found[str(path.relative_to(top))] = (mode, path.read_bytes() if stat.S_ISREG(mode) else None)
    return found


def disk_use(path):
    """In bytes, without the mounts below it and the fixed space that a store holds back."""
    # du exits with 1 if gc deletes a file under it, and still prints the total.
    command = ["du", "-sxB1", "--exclude=reserve", "--exclude=lock.mdb", path]
    return int(subprocess.run(command, capture_output=True).stdout.split()[0])


@contextmanager
def mount_namespace(setup):
    """A command prefix that enters a private mount namespace, as its root, once `setup` ran there."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--mount", *as_root, "sh", "-ec", f"{setup}\necho ready; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", "-t", str(holder.pid), "-m", *(["-U", "--preserve-credentials"] if as_root else [])]


@contextmanager
def ordinary_user(scratch):
    """A command prefix. Build machines often keep /dev/fuse and their Python from other users."""
    if os.geteuid() != 0:
        yield []
        return
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", scratch], check=True)
    spare = scratch / "namespace"
    spare.mkdir()
    setup = [f"cd {shlex.quote(str(spare))}", "mount -t tmpfs none $PWD", "cd $PWD"]
    setup += ["mknod -m 666 fuse c 10 229", "mount --bind fuse /dev/fuse"]
    needed = sorted(
        {Path(p).resolve() for p in (sys.prefix, sys.base_prefix, Path(cowfs.__file__).parents[1])}
    )
    closed = {next((p for p in reversed(path.parents) if not p.stat().st_mode & 1), None) for path in needed}
    quoted = [shlex.quote(str(path)) for path in needed]
    setup += [f"mkdir {n}; mount --bind {path} {n}" for n, path in enumerate(quoted)]
    setup += [f"mount -t tmpfs -o mode=755 none {shlex.quote(str(path))}" for path in closed if path]
    setup += [f"mkdir -p {path}; mount --bind {n} {path}" for n, path in enumerate(quoted)]
    with mount_namespace("\n".join(setup)) as enter:
        yield [*enter, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
