"""What the replay of Spot preemptions assumes: the trace, and what a start and a loss cost. In minutes."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

SEED = 0
MEAN_LIFE = 180
MEAN_OUTAGE = 30
IMAGE_PULL = 3
RESTORE = 2
CHECKPOINT_INTERVAL = 10
LOCAL_INTERVAL = 1
LOCAL_SHARE = 0.02
"""Of the time, which local checkpoints take. At that interval, each costs 1.2 s, half of it blocking."""


@dataclass(frozen=True, order=True)
class Change:
    minute: float
    pool: int
    is_up: bool


@dataclass(frozen=True)
class SpotAttempt:
    start: float
    end: float
    slices: int
    newest_pool_since: float
    was_lost: bool

    def trained(self, has_local_checkpoints: bool = False) -> float:
        """In slice-minutes. An attempt that is lost keeps only what it had saved."""
        first_step = max(self.start, self.newest_pool_since + IMAGE_PULL) + RESTORE
        minutes = max(self.end - first_step, 0)
        # With one slice, its local checkpoints are lost with it.
        interval = LOCAL_INTERVAL if has_local_checkpoints and self.slices > 1 else CHECKPOINT_INTERVAL
        kept = minutes - minutes % interval if self.was_lost else minutes
        return self.slices * kept * (1 - LOCAL_SHARE * has_local_checkpoints)


def trace(pools: int, minutes: float) -> list[Change]:
    """Each pool lives and stays away for exponentially distributed times, whatever the others do."""
    changes = []
    for pool in range(pools):
        chance, minute, is_up = random.Random(f"{SEED}/{pool}"), 0.0, True
        while (minute := minute + chance.expovariate(1 / (MEAN_LIFE if is_up else MEAN_OUTAGE))) < minutes:
            is_up = not is_up
            changes.append(Change(minute, pool, is_up))
    return sorted(changes)


def billed(changes: Sequence[Change], pools: Iterable[int], minutes: float) -> float:
    """In slice-minutes: a pool is paid for while it is up, used or not."""
    return sum(
        minutes
        + sum((minutes - one.minute) * (1 if one.is_up else -1) for one in changes if one.pool == pool)
        for pool in pools
    )
