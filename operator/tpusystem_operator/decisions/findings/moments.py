"""Puts the workers' samples of the same call together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tpusystem.model.observations import Sample
from tpusystem_operator.decisions.findings.common import observed
from tpusystem_operator.decisions.state.workers import WorkerState

_LATER_SAMPLES = 2


@dataclass(frozen=True)
class Moment:
    """One call of one function, at one launch.

    If a host has made launches of its own, as to log something, its calls are not the others' any more.
    """

    samples: Sequence[tuple[int, Sample]]
    """With their workers' ranks. A host may have left this call out."""
    is_settled: bool
    """No more samples of it are expected."""

    @property
    def first(self) -> Sample:
        return self.samples[0][1]

    @property
    def identity(self) -> tuple[str, int, int]:
        return self.first.key, self.first.launch, len(self.samples)


def of(workers: Sequence[WorkerState], is_last: bool) -> list[Moment]:
    """In the order of their launches."""
    samples: dict[tuple[str, int, int], list[tuple[int, Sample]]] = defaultdict(list)
    reached: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, worker in enumerate(workers):
        for sample in observed(worker).samples:
            samples[sample.key, sample.call, sample.launch].append((rank, sample))
            reached[sample.key][rank] = sample.call
    passed_by_all = {
        key: min(calls.values()) * (len(calls) == len(workers)) for key, calls in reached.items()
    }
    calls: dict[str, list[int]] = defaultdict(list)
    for key, call in sorted({name[:2] for name in samples}):
        calls[key].append(call)

    def is_settled(key: str, call: int) -> bool:
        return is_last or call <= passed_by_all[key] or call not in calls[key][-_LATER_SAMPLES:]

    moments = (Moment(some, is_settled(*name[:2])) for name, some in samples.items())
    return sorted(moments, key=lambda moment: moment.first.launch)
