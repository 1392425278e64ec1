"""What one pass over a system remembers for the next, outside the API server."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Memory:
    """Timers that would cost a write each if they were in status. Losing them only delays things."""

    last_checked_at: float | None = None
    pods_refused_since: float | None = None
    pods_queued_at: float = 0
    progress_since: float | None = None
    unready_since: float | None = None
    """Since when the system has been awake and free, and not ready to start a run."""
    spares: Mapping[int, "Memory"] = field(default_factory=dict)

    epoch: int = 0
    """The fields below are about this epoch alone."""
    trouble_since: float | None = None
    check_round: int = 0
    round_since: float | None = None
    checked_at: float | None = None
    check_request: str | None = None
    """The request that the current round will answer. It came before the round began."""
    suspected_round: int | None = None
    stack_request: str = ""
    stack_request_since: float = 0
    survey: str = ""
    """The survey whose answers are awaited."""
    surveyed_at: float = 0
    left_since: float | None = None
    """Since when some of the run's programs have left, and others have not."""
    reported_at: float = 0
    enough_since: float | None = None
    """Since when, after the epoch's end, some but not all slices have been ready for the next run."""
    compared_samples: int | None = 0
    """The sum of the samples' launches when they were last compared. It shows whether any are new."""
    compared_at: float = 0
    agreed: frozenset[tuple[str, int, int]] = frozenset()
    """The moments whose checksums need not be read again."""
    not_finite_since: float = 0
    differing_since: float = 0
    """Since when replicas have differed, while the finding waits for more evidence."""

    def for_epoch(self, epoch: int) -> "Memory":
        if epoch == self.epoch:
            return self
        return Memory(self.last_checked_at, unready_since=self.unready_since, spares=self.spares, epoch=epoch)
