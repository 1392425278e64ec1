"""Works out a program's step from its latest launches, and how much of a step its devices wait for it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tpusystem.model.records import FEWEST_LATENESS_SAMPLES
from tpusystem_agent.ipc.record_file import SAMPLE_SECONDS

MOST_QUEUED = 32
"""JAX makes a launch wait while its devices have so many to do."""

_RECENT_SECONDS = 120
_FEWEST_GAPS = 8
_PAUSE_FACTOR = 3
_FEWEST_STEPS = 5
_WINDOW_SECONDS = 30
_WINDOW_STEPS = 10


@dataclass(frozen=True)
class TrainingStep:
    computation: int
    seconds: float | None = None
    """The mean, because launches that are seen to finish together get one time."""
    median_seconds: float = 0

    @property
    def samples_wanted(self) -> int:
        return int(max(_WINDOW_SECONDS, _WINDOW_STEPS * (self.seconds or 0)) / SAMPLE_SECONDS)


def find_step(
    launches: Sequence[tuple[float, int]], inputs: Mapping[int, int], unfinished: int
) -> TrainingStep | None:
    """Small computations may be launched more often than the step, but the step takes the whole model.

    The last `unfinished` have the times of their launches, and the others those at which they finished.
    """
    times = list(accumulate((time for time, _ in launches), max))
    # A host fills its devices' queue at once, whatever a step takes. Only after that do they set its pace.
    queued = range(len(launches) - unfinished, len(launches) - unfinished + MOST_QUEUED)
    timed = [at for at in range(len(launches)) if at not in queued]
    last_few = timed[-_FEWEST_GAPS:]
    first = min(last_few[0], bisect_left(times, times[last_few[-1]] - _RECENT_SECONDS)) if timed else 0
    recent = [(None if at in queued else times[at], launches[at][1]) for at in range(first, len(launches))]
    counts = Counter(number for _, number in recent if number in inputs)
    if not counts:
        return None
    main = max(counts, key=lambda number: ((counts[number] - 1) * (1 + inputs[number]), number))
    pairs = pairwise(time for time, number in recent if number == main)
    gaps = sorted(b - a for a, b in pairs if a is not None and b is not None)
    if len(gaps) >= _FEWEST_GAPS and gaps[-1] > _PAUSE_FACTOR * gaps[-2]:
        gaps.pop()
    return (
        TrainingStep(main, sum(gaps) / len(gaps), gaps[len(gaps) // 2]) if any(gaps) else TrainingStep(main)
    )


def late_share(samples: Sequence[int], step: TrainingStep) -> float | None:
    """An unusually long step is a checkpoint or an evaluation, and does not make a host always late."""
    longest = _PAUSE_FACTOR * max(step.median_seconds / SAMPLE_SECONDS, 1)
    late = Counter(sample for sample in samples if sample > 0)
    usual = sum(count for count in late.values() if count <= longest)
    counted = usual + len(samples) - late.total()
    if counted < FEWEST_LATENESS_SAMPLES or counted * SAMPLE_SECONDS < _FEWEST_STEPS * (step.seconds or 0):
        return None
    return usual / counted
