"""What the steps of one pass have found out about a system. Later steps take it as an argument."""

from dataclasses import dataclass

from tpusystem.api.system_status import StopCause
from tpusystem_operator.reasons import Remark


@dataclass(frozen=True)
class SystemProgress:
    unplaced: Remark | None = None
    """Why some hosts have no node, which makes the system Pending."""
    waiting: Remark | None = None
    """What else the system is waiting for."""
    hosts_passed: int = 0
    """How many hosts have passed the checks, while an epoch is being verified."""
    can_start_run: bool = False
    ended_by: StopCause | None = None
    """Why the epoch ended, if it ended in this pass."""

    @property
    def obstacle(self) -> Remark | None:
        return self.unplaced or self.waiting
