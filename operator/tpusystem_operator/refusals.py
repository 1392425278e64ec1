"""What the API server has refused of one system, and when to ask it again."""

from collections.abc import Container
from dataclasses import dataclass, field

POD_RETRY_SECONDS = 5
RETRY_SECONDS = 30

# One refusal can be transient, and should not cost a run its place in the queue.
_UNTIL_UNWRITABLE = 2


@dataclass
class Refusals:
    pod: str | None = None
    pod_spec_hash: str = ""
    pod_was_a_spares: bool = False
    pod_retry_at: float = 0

    system_status: int = 0
    """How many times in a row the system's status was refused."""
    system_retry_at: float = 0
    """Until then the system takes no run that could go elsewhere."""
    _run_status: dict[str, int] = field(default_factory=dict)
    run_retry_at: dict[str, float] = field(default_factory=dict)
    """By the UID of each run that counts as unwritable."""

    @property
    def system_is_unwritable(self) -> bool:
        return self.system_status >= _UNTIL_UNWRITABLE

    def of_pods(self, spec_hash: str, of_spares: bool) -> str | None:
        return self.pod if (self.pod_spec_hash, self.pod_was_a_spares) == (spec_hash, of_spares) else None

    def note_system_refused(self, now: float) -> None:
        self.system_status += 1
        if self.system_is_unwritable:
            self.system_retry_at = now + RETRY_SECONDS

    def note_run_refused(self, uid: str, now: float) -> None:
        self._run_status[uid] = self._run_status.get(uid, 0) + 1
        if self._run_status[uid] >= _UNTIL_UNWRITABLE:
            self.run_retry_at[uid] = now + RETRY_SECONDS

    def forget_run(self, uid: str) -> None:
        self._run_status.pop(uid, None)
        self.run_retry_at.pop(uid, None)

    def keep_only(self, uids: Container[str]) -> None:
        for uid in [uid for uid in self._run_status if uid not in uids]:
            self.forget_run(uid)

    def retry_times(self) -> list[float]:
        return [*self.run_retry_at.values(), self.system_retry_at, self.pod_retry_at if self.pod else 0]
