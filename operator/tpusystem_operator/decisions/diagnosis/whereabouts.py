"""Compares where two hosts spend their time.

Hosts that launch ahead of their devices drift apart. When all have the same slow loader, only the last one's
devices are idle, as the others' wait for it inside a launch. Their stacks show that all are slow alike.
"""

from tpusystem_operator.decisions.state.workers import WorkerState


def difference(one: WorkerState, other: WorkerState) -> float:
    """The share of the time in which they are in different places. It is 1 if that is not known."""
    first, second = _places(one), _places(other)
    if not first or not second:
        return 1
    in_both = sum(min(share, second.get(place, 0)) for place, share in first.items())
    elsewhere = min(1 - sum(first.values()), 1 - sum(second.values()))
    return min(max(1 - in_both - max(elsewhere, 0), 0), 1)


def _places(worker: WorkerState) -> dict[str, float]:
    return worker.report.observations.places if worker.report and worker.report.observations else {}
