"""Finds the hosts that the others wait for at every step. Step times cannot: they are the same on all."""

import math
from collections.abc import Collection, Sequence
from statistics import median_low

from tpusystem.api.common import Culprit
from tpusystem.api.watching import Diagnosis
from tpusystem.model.records import FEWEST_LATENESS_SAMPLES, Record
from tpusystem_operator.decisions.diagnosis import whereabouts
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS
from tpusystem_operator.decisions.diagnosis.diagnoses import named
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason

REASON = EventReason.SLOW_HOST

_SHARE_OF_A_STEP = 0.15
_SHORTEST_COST_SECONDS = 0.01
# The shares are sampled, and among thousands of hosts some are this far out by chance.
_SIGMAS = 5


def is_measured(records: Sequence[Record]) -> bool:
    return all(record.late_share is not None and record.step_seconds for record in records)


def find(
    workers: Sequence[WorkerState], records: Sequence[Record], known: Collection[Culprit] = ()
) -> Diagnosis | None:
    """A `known` slow host stays slow until it is half as late, so that the diagnosis does not flicker."""
    if not is_measured(records):
        return None
    shares = [record.late_share or 0 for record in records]
    usual, step = median_low(shares), median_low(record.step_seconds or 0 for record in records)
    chance = _SIGMAS * math.sqrt(usual * (1 - usual) / FEWEST_LATENESS_SAMPLES)
    margin = max(_SHARE_OF_A_STEP + chance, _SHORTEST_COST_SECONDS / step)
    slow = [
        rank
        for rank, share in enumerate(shares)
        if share - usual >= margin or (share - usual >= margin / 2 and workers[rank].culprit in known)
    ]
    typical = workers[shares.index(usual)]
    slow = [
        rank for rank in slow if whereabouts.difference(workers[rank], typical) >= (shares[rank] - usual) / 2
    ]
    if not slow:
        return None
    share, one = max(shares) - usual, len(slow) == 1
    message = (
        f"{named(workers, slow)} {'is' if one else 'are'} late for every step, which costs about "
        f"{share * step:.2g} s of a step's {step:.2g} s ({share:.0%}). Look at what "
        f"{'it does' if one else 'they do'} between launches, such as reading input."
    )
    culprits = tuple(workers[rank].culprit for rank in slow[:MOST_CULPRITS])
    return Diagnosis(reason=REASON.value, message=message, culprits=culprits)
