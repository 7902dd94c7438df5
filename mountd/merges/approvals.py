"""Held plans, and which of them a person has approved. A restart forgets both."""

from time import monotonic

from cowfs.protocol.results import HeldPlan

_VALID_SECONDS = 600


class Approvals:
    def __init__(self) -> None:
        # The latest held plan of each workspace, by the workspace's id.
        self._held: dict[str, HeldPlan] = {}
        self._granted: dict[str, float] = {}

    def ask(self, workspace: str, plan: HeldPlan) -> None:
        self._held[workspace] = plan

    def find(self, id: str) -> tuple[str, HeldPlan] | None:
        return next((item for item in self._held.items() if item[1].id == id), None)

    def answer(self, workspace: str, *, granted: bool) -> None:
        plan = self._held.pop(workspace)
        if granted:
            self._granted[plan.id] = monotonic() + _VALID_SECONDS

    def allows(self, id: str) -> bool:
        return monotonic() < self._granted.get(id, 0.0)

    def use(self, id: str | None) -> None:
        self._granted.pop(id or "", None)
