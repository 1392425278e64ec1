"""When to save. Every host computes this from the same figures, so all get the same answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

WHOLE_SHARE = 0.03
MEMORY_SHARE = 0.01
STORAGE_SHARE = 0.01
"""Of the time, for which saves may block the program. The rest is left for writing in the background, which
slows steps too. Without a local folder, storage has the whole."""
STORAGE_SECONDS = 300
STORAGE_SECONDS_WITHOUT_MEMORY = 60

_SHORTEST_SECONDS = 0.25
# Without a local folder the hosts meet only to look at the clock.
_LOOKING_SHARE = 0.002
_LOOKING_SECONDS = 1
# One unusually quick stretch of steps, or one slow save, must not put the next save off for long.
_GROWTH = 8


@dataclass(frozen=True)
class Timing:
    """One host's, since the hosts last met."""

    step_seconds: float
    """From one call of `save` to the next."""
    cost_seconds: float
    """Of that meeting, and of its save to memory."""
    storage_age: float
    storage_cost_seconds: float


@dataclass(frozen=True)
class Pace:
    has_memory: bool
    storage_seconds: float | None

    def calls_until_the_next_meeting(self, timings: Sequence[Timing], last_calls: int) -> int:
        """The host that is ready last has the true cost, as the others' includes their wait for it."""
        cost = min(one.cost_seconds for one in timings)
        step = max(*(one.step_seconds for one in timings), 1e-6)
        if self.has_memory:
            seconds = max(cost / MEMORY_SHARE, _SHORTEST_SECONDS)
        else:
            seconds = max(cost / _LOOKING_SHARE, _LOOKING_SECONDS)
        return max(min(math.ceil(seconds / step), _GROWTH * last_calls), 1)

    def is_storage_due(self, timings: Sequence[Timing]) -> bool:
        cost = max(one.storage_cost_seconds for one in timings)
        if self.storage_seconds is not None:
            seconds = self.storage_seconds
        elif self.has_memory:
            seconds = max(cost / STORAGE_SHARE, STORAGE_SECONDS)
        else:
            seconds = max(cost / (WHOLE_SHARE - _LOOKING_SHARE), STORAGE_SECONDS_WITHOUT_MEMORY)
        return timings[0].storage_age >= seconds
