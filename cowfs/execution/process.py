"""Starting a command under bubblewrap, signalling it, and ending it."""

import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, Self

from cowfs.errors import Refused
from cowfs.execution.enclosure import Options, bubblewrap_arguments, environment
from cowfs.paths import show
from cowfs.protocol.results import Ran
from cowfs.protocol.steps import Enclosure
from cowfs.system.namespaces import end_namespaces

TIMED_OUT = 124
# bubblewrap forwards no signal, and its own failures look like the command's. So this runs between
# the two: it reports in, which gives us its pid, and hands the command our real stderr and no mask.
_LAST_STEP = """
import _signal as signal, os, sys
report, stderr, *command = sys.argv[1:]
os.dup2(int(stderr), 2)
os.close(int(stderr))
os.write(int(report), b".")
os.read(int(report), 1)
os.close(int(report))
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, [])
try:
    os.execvp(command[0], command)
except OSError as error:
    print(f"error: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
    print("hint: name a program on the PATH, or an executable file", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""
# For each sysctl: the value that forbids namespaces, and what to do about it.
_FORBIDDING = {
    "kernel.unprivileged_userns_clone": ("0", "run `sudo sysctl -w {}=1`"),
    "user.max_user_namespaces": ("0", "run `sudo sysctl -w {}=15000`"),
    "user.max_mnt_namespaces": ("0", "run `sudo sysctl -w {}=15000`"),
    "kernel.apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor forbids it ({}); allow it for bubblewrap alone with `sudo apt install apparmor-profiles"
        " && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/"
        " && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`",
    ),
}


def no_bubblewrap() -> Refused:
    return Refused("bwrap is not on the PATH", "run `sudo apt install bubblewrap`")


def no_namespace(stderr: bytes) -> Refused:
    cause = f"cannot make a mount namespace: {show(b' '.join(stderr.split()))}"
    for name, (forbids, advice) in _FORBIDDING.items():
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                return Refused(cause, advice.format(name))
    return Refused(
        cause,
        "allow user namespaces; a container needs `--cap-add SYS_ADMIN --security-opt seccomp=unconfined`",
    )


def check_command(command: Sequence[str | os.PathLike[str]]) -> None:
    if isinstance(command, str) or not command or not command[0]:
        raise Refused(
            "a command is a list of words, and the first names a program",
            'for a script, use ["sh", "-c", script]',
        )
    if any("\0" in os.fspath(word) for word in command):
        raise Refused("a word of the command holds a NUL character", "take it out")


def _in_a_lasting_thread(start: Callable[[], subprocess.Popen[Any]]) -> subprocess.Popen[Any]:
    """Call `start` in a thread that outlives the process: --die-with-parent fires when that thread ends."""
    started: SimpleQueue[subprocess.Popen[Any] | Exception] = SimpleQueue()

    def start_and_stay() -> None:
        try:
            started.put(process := start())
        except Exception as error:
            started.put(error)
            return
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)

    threading.Thread(target=start_and_stay, daemon=True).start()
    if isinstance(result := started.get(), Exception):
        raise result
    return result


class Execution:
    def __init__(
        self,
        enclosure: Enclosure,
        options: Options,
        command: Sequence[str | os.PathLike[str]],
        stdio: Sequence[IO[Any] | None],
        finish: Callable[[int, bool], None],
    ) -> None:
        self.id = enclosure.run
        self._finish = finish
        self._timed_out = False
        self.warnings = []
        if lost := enclosure.lost:
            more = f" and {len(lost) - 1:,} more" if lost[1:] else ""
            self.warnings.append(
                f"lost {show(lost[0])}{more}, which the root changed; see `cowfs status {enclosure.name}`"
            )
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile() as complaints:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            with theirs, ExitStack() as stack:
                stderr = os.dup(stdio[2].fileno() if stdio[2] else 2)
                stack.callback(os.close, stderr)
                python = [os.path.realpath(sys.executable), "-I", "-S", "-c", _LAST_STEP]
                words = [*python, str(theirs.fileno()), str(stderr), *command]
                start = partial(
                    subprocess.Popen,
                    ["bwrap", *bubblewrap_arguments(enclosure, options), "--", *words],
                    env=environment(enclosure, options),
                    # This makes the mount busy, so that a discard is refused meanwhile.
                    cwd=enclosure.mount,
                    stdin=stdio[0],
                    stdout=stdio[1],
                    stderr=complaints,
                    pass_fds=(theirs.fileno(), stderr),
                )
                try:
                    self._bubblewrap = _in_a_lasting_thread(start)
                except FileNotFoundError:
                    raise no_bubblewrap() from None
            arrived, credentials, _, _ = ours.recvmsg(1, socket.CMSG_SPACE(12))
            if not arrived:
                self._bubblewrap.wait()
                complaints.seek(0)
                raise no_namespace(complaints.read())
            self.pid: int = struct.unpack("3i", credentials[0][2])[0]
            # The namespace stays open, so that its inode number cannot pass to another.
            self._namespace = os.open(f"/proc/{self.pid}/ns/mnt", os.O_RDONLY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.running:
            self.end()
        os.close(self._namespace)
        ran = self.wait()
        self._finish(ran.code, ran.timed_out)

    @property
    def running(self) -> bool:
        return self._bubblewrap.poll() is None

    def send_signal(self, number: int) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout: float | None = None) -> Ran:
        """Wait for the command to exit. After `timeout` seconds, end it and all that it started."""
        try:
            code = self._bubblewrap.wait(timeout)
        except subprocess.TimeoutExpired:
            self._timed_out, code = True, 0
            self.end()
        code = TIMED_OUT if self._timed_out else 128 - code if code < 0 else code
        return Ran(code, self._timed_out, self.warnings, self.id)

    def end(self) -> None:
        end_namespaces([os.fstat(self._namespace).st_ino])
        self._bubblewrap.wait()
