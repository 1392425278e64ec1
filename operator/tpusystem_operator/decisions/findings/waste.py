"""`Recompiling` and `InputBound`: time that all hosts lose alike."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.watching import Finding
from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import InputWait
from tpusystem_operator.decisions.diagnosis import whereabouts
from tpusystem_operator.decisions.findings.common import finding, observed
from tpusystem_operator.decisions.state.workers import WorkerState

_SMALLEST_SHARE = 0.25


def recompiling(workers: Sequence[WorkerState]) -> Finding | None:
    seen = (one for worker in workers if (one := observed(worker).recompiling))
    if not (most := max(seen, key=lambda one: one.count, default=None)):
        return None
    cause = (
        f"What changes is the shape of {most.change}. Pad it to one length, or to a few."
        if most.change
        else "No shape changes, so a static argument does, or the function is made anew each time. Call "
        "jax.jit once, outside the loop, and pass what changes as an array."
    )
    message = (
        f"{most.function} has been compiled {most.count:,} times, which took {most.share:.0%} of the time."
    )
    return finding(FindingReason.RECOMPILING, f"{message} {cause}")


def input_bound(workers: Sequence[WorkerState]) -> Finding | None:
    if not (wait := _wait_for_all(workers)):
        return None
    where = f" {wait.place_share:.0%} of that goes to {wait.place}." if wait.place else ""
    message = (
        f"The chips wait for {'every' if workers[1:] else 'the'} host for {wait.share:.0%} of the time."
        f"{where} Prepare batches ahead in other threads or processes, and read a step's results only now "
        "and then."
    )
    return finding(FindingReason.INPUT_BOUND, message)


def input_wait_seconds(workers: Sequence[WorkerState]) -> float | None:
    return wait.seconds if (wait := _wait_for_all(workers)) else None


def _wait_for_all(workers: Sequence[WorkerState]) -> InputWait | None:
    """The part of the longest wait that any host would cause. One that is late by itself is a `SlowHost`."""
    waits = [(wait, worker) for worker in workers if (wait := observed(worker).input_wait)]
    if not waits:
        return None
    longest, last = max(waits, key=lambda one: one[0].share)

    def share_of(worker: WorkerState) -> float:
        own = observed(worker).input_wait
        return max(own.share if own else 0, longest.share - whereabouts.difference(worker, last))

    if (share := min(map(share_of, workers))) < _SMALLEST_SHARE:
        return None
    return replace(longest, share=share, seconds=longest.seconds * share / longest.share)
