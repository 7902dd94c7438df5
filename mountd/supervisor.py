"""Starting providers, talking to them, and starting them again when they die."""

import logging
import os
import signal
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from cowfs.errors import CowfsError, Fault, Refused
from cowfs.fuse import liveness
from cowfs.home import Home
from cowfs.paths import show
from cowfs.protocol import provider as calls
from cowfs.protocol import streams, wire
from cowfs.system import mounting
from mountd.lineage import Lineage
from mountd.locks import Locks
from mountd.records import Workspace
from mountd.spare import Spare

T = TypeVar("T")

log = logging.getLogger(__name__)

# So that a provider that dies at once does not take a whole core.
_RESTART_INTERVAL = 0.5
_PING_TIMEOUT = 0.5


class ProviderDied(Fault):
    pass


class Provider:
    def __init__(self, home: Home, workspace: Workspace, pid: int) -> None:
        self._socket = home.provider_socket(workspace.id)
        self._log = home.log
        self.name = workspace.name
        self.pid = pid
        self.gone = trio.Event()

    async def call(self, call: calls.Call, result: type[T]) -> T:
        try:
            async with await streams.connect(self._socket) as stream:
                await streams.send(stream, wire.frame(call))
                return wire.decode_reply(await streams.receive(stream), result)
        except streams.Closed:
            raise ProviderDied(
                f"the provider of {self.name} died; it is being restarted",
                f"try again; {show(self._log)} may say why",
            ) from None

    async def ping(self) -> int | None:
        """The number of FUSE requests that it has had, if it answers soon."""
        with trio.move_on_after(_PING_TIMEOUT), suppress(Fault):
            return await self.call(calls.CountRequests(), int)
        return None


class Supervisor:
    """Callers hold the workspace's lock."""

    def __init__(
        self, home: Home, spare: Spare, lineage: Lineage, locks: Locks, nursery: trio.Nursery
    ) -> None:
        self._home = home
        self._spare = spare
        self._lineage = lineage
        self._locks = locks
        self._nursery = nursery
        self._providers: dict[str, Provider] = {}
        # Those whose provider died while it was starting.
        self._wanted: set[str] = set()
        self._wasteful: set[str] = set()
        self._has_waste = trio.lowlevel.ParkingLot()

    async def wasteful(self) -> set[str]:
        """Wait for providers to say that their journals are mostly waste. Returns their workspaces."""
        while not self._wasteful:
            await self._has_waste.park()
        found, self._wasteful = self._wasteful, set()
        return found

    def running(self, workspace: Workspace) -> Provider | None:
        provider = self._providers.get(workspace.id)
        return provider if provider and not provider.gone.is_set() else None

    def serving(self, workspace: Workspace) -> Provider:
        if provider := self.running(workspace):
            return provider
        if workspace.id in self._providers or workspace.id in self._wanted:
            raise ProviderDied(f"the provider of {workspace.name} died; it is being restarted", "try again")
        raise Refused(f"{workspace.name} is not mounted", f"run `cowfs mount {workspace.name}` first")

    def reach(self, workspace: Workspace, pid: int) -> Provider:
        """One that need not have been attached."""
        return Provider(self._home, workspace, pid)

    async def provider(self, workspace: Workspace) -> Provider:
        """The one that runs, one that an earlier mountd left, or a new one."""
        if provider := self.running(workspace):
            return provider
        try:
            return await self._attach(workspace)
        except (streams.Closed, Refused):
            # It is of another release, or half dead.
            self._end(workspace)
        mounting.check_fuse()
        self._wanted.discard(workspace.id)
        self._providers.pop(workspace.id, None)
        await trio.to_thread.run_sync(_clear_mount_point, workspace.path, workspace.made_mount_point)
        with streams.listen(self._home.provider_socket(workspace.id)) as listener:
            self._spare.start_provider(listener)
        try:
            return await self._attach(workspace)
        except streams.Closed:
            self._wanted.add(workspace.id)
            self._nursery.start_soon(self._revive_at, workspace.id, trio.current_time() + _RESTART_INTERVAL)
            raise ProviderDied(
                f"the provider of {workspace.name} did not start", f"{show(self._home.log)} says why"
            ) from None
        except CowfsError:
            await trio.to_thread.run_sync(partial(mounting.unmount, workspace.path, even_if_busy=True))
            raise

    def _end(self, workspace: Workspace) -> None:
        if pid := liveness.provider_pid(self._home, workspace.id):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def stop(self, workspace: Workspace, *, even_if_busy: bool) -> None:
        """Unmount, and wait until the journal has no writer. Raises mounting.Busy."""
        # Whatever is at its path now is someone else's.
        if not workspace.mounted:
            return
        await trio.to_thread.run_sync(partial(mounting.unmount, workspace.path, even_if_busy=even_if_busy))
        self._providers.pop(workspace.id, None)
        self._wanted.discard(workspace.id)
        with suppress(streams.Closed):
            async with await streams.connect(self._home.provider_socket(workspace.id)) as stream:
                await streams.send(stream, wire.frame(calls.Stop()))
                await streams.receive(stream)
        # An empty directory in its place would take writes that are meant for the workspace.
        if workspace.made_mount_point:
            with suppress(OSError):
                os.rmdir(workspace.path)

    async def _attach(self, workspace: Workspace) -> Provider:
        order = calls.Serve(
            workspace.id, workspace.path, workspace.allow_other, workspace.tree, workspace.segment
        )
        stream = await streams.connect(self._home.provider_socket(workspace.id))
        try:
            await streams.send(stream, wire.frame(order))
            pid = wire.decode_reply(await streams.receive(stream), int)
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        provider = self._providers[workspace.id] = Provider(self._home, workspace, pid)
        self._nursery.start_soon(self._supervise, workspace.id, provider, stream)
        return provider

    async def _supervise(self, id: str, provider: Provider, stream: trio.SocketStream) -> None:
        earliest = trio.current_time() + _RESTART_INTERVAL
        async with stream:
            with suppress(streams.Closed):
                while True:
                    await streams.receive(stream)
                    self._wasteful.add(id)
                    self._has_waste.unpark()
        provider.gone.set()
        await self._revive_at(id, earliest)

    async def _revive_at(self, id: str, time: float) -> None:
        await trio.sleep_until(time)
        try:
            async with self._locks.hold(id):
                if self._lineage.is_live(id):
                    await self.revive(id)
        except Exception as error:
            log.warning("cannot restart the provider of %s: %s", id, streams.explain(error))

    async def revive(self, id: str) -> Workspace:
        """Deal with a provider that left without being told to."""
        workspace, provider = self._lineage.workspace(id), self._providers.get(id)
        if provider is None and workspace.mounted and id in self._wanted:
            await self.provider(workspace)
        if provider is None or not provider.gone.is_set():
            return workspace
        if mounting.device_of(workspace.path) is None:
            log.info("%s was unmounted from outside", workspace.name)
            await self.stop(workspace, even_if_busy=True)
            await self._lineage.save(replace(workspace, mounted=False))
        else:
            log.warning("the provider of %s died; starting another", workspace.name)
            await self.provider(workspace)
        return self._lineage.workspace(id)


def _clear_mount_point(path: bytes, own: bool) -> None:
    """The provider itself takes a dead mount away."""
    if mounting.device_of(path) is not None:
        # A dead mount still answers from the kernel's cache, but not to this.
        with suppress(OSError):
            os.statvfs(path)
            raise Refused(
                f"cannot mount at {show(path)}: another workspace is there", "use `cowfs mount --at`"
            )
        return
    os.makedirs(path, exist_ok=True)
    if os.listdir(path) and not own:
        raise Refused(f"cannot mount at {show(path)}: it is not empty", "empty it, or use `cowfs mount --at`")
