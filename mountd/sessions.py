"""The sessions of agent hosts."""

import msgspec

from cowfs.store.store import Store, Table, Write
from mountd.owners import Owner


class Session(msgspec.Struct, frozen=True):
    # The host's name and its own id for the session.
    key: str
    root: str
    # The host's process.
    owner: Owner
    started: float
    ended: bool = False

    @property
    def is_live(self) -> bool:
        return not self.ended and self.owner.is_alive


class Sessions:
    def __init__(self, store: Store) -> None:
        stored = (msgspec.msgpack.decode(data, type=Session) for data in store.records(Table.SESSIONS))
        self._sessions = {session.key: session for session in stored}
        # By session, for each spawn that no subagent has started from yet: the agent that asked for it.
        self.spawners: dict[str, list[str | None]] = {}
        # Tool calls whose end has been seen, oldest first.
        self.closed_calls: dict[str, None] = {}

    def all(self) -> list[Session]:
        return list(self._sessions.values())

    def get(self, key: str) -> Session | None:
        return self._sessions.get(key)

    def write(self, session: Session) -> Write:
        self._sessions[session.key] = session
        return Table.SESSIONS, session.key.encode(), msgspec.msgpack.encode(session)

    def forget(self, key: str) -> None:
        self._sessions.pop(key, None)
        self.spawners.pop(key, None)
