"""What a system and the dispatcher tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from tpusystem.api.run import TPURun


class Readiness(IntEnum):
    """How soon a system could start a run. The lowest is served first."""

    MAKING_WAY = 0
    READY = 1
    SOON = 2
    PREEMPTIBLE = 3
    WAKING = 4
    ASLEEP = 5
    BUSY = 6

    @property
    def reserves(self) -> bool:
        """Whether its assigned run is kept for it. Otherwise the first system to come free may take that."""
        return self <= Readiness.READY


@dataclass(frozen=True)
class Availability:
    labels: Mapping[str, str]
    has_old_agents: bool
    """Then it takes only plain runs."""
    readiness: Readiness = Readiness.BUSY
    above: int | None = None
    """It is available only to a higher priority than this."""
    recent_owners: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why it will take no run until somebody acts. Completes a sentence that begins with its name."""
    slices: int = 1
    can_shrink: bool = True
    is_shrunk: bool = False

    def could_have(self, min_slices: int | None) -> bool:
        return min_slices in (None, self.slices) or (self.can_shrink and (min_slices or 0) < self.slices)


@dataclass(frozen=True)
class RunOffer:
    run: TPURun
    is_assigned: bool
    """A system may wake or preempt only for an assigned run. It takes any other only if it comes free."""
