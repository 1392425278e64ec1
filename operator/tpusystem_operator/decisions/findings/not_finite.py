"""`NotFinite`: from the samples, or else from a loss that the program has reported."""

import math
from collections.abc import Sequence

from tpusystem.api.watching import Finding
from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import NotFinite
from tpusystem_operator.decisions.diagnosis.diagnoses import named
from tpusystem_operator.decisions.findings.common import finding, in_a_sentence, observed
from tpusystem_operator.decisions.state.workers import WorkerState

_REASON = FindingReason.NOT_FINITE
_ADVICE = (
    "Look for bad rows in that batch, or go back to an earlier checkpoint with a lower learning rate or "
    "clipped gradients. JAX_DEBUG_NANS=1 stops at the operation that makes the first NaN."
)
# A worker reports a loss once it has been so for some launches in a row.
_LAUNCHES_TO_NOTICE = 4


def is_seen_by_all(workers: Sequence[WorkerState]) -> bool:
    return all(observed(worker).not_finite for worker in workers)


def find(workers: Sequence[WorkerState]) -> Finding | None:
    seen = {rank: one for rank, worker in enumerate(workers) if (one := observed(worker).not_finite)}
    if not seen:
        return _reported(workers)
    first = min(seen.values(), key=lambda one: (one.launch, -one.finite_launch))
    ranks = [rank for rank, one in seen.items() if one.finite_launch < first.launch]
    others = (worker for rank, worker in enumerate(workers) if rank not in seen)
    is_singled_out = 2 * len(ranks) <= len(workers) and all(_has_passed(one, first) for one in others)
    if is_singled_out:
        where = f" It began on {in_a_sentence(named(workers, ranks))}, so look first at the data there."
    else:
        is_at_once = len(ranks) == len(workers) > 1 and first.launch == first.finite_launch + 1
        where = " No host had it before the others." if is_at_once else ""
    message = (
        f"{first.function} returns {'NaN' if first.is_nan else 'an infinity'} in {first.output}, "
        f"{_when(first)}.{where} {_ADVICE}"
    )
    return finding(
        _REASON, message, [workers[rank] for rank in ranks] if is_singled_out else (), first.launch
    )


def _when(seen: NotFinite) -> str:
    if not seen.finite_launch:
        return f"already at launch {seen.launch} (call {seen.call})"
    return (
        f"which was finite at launch {seen.finite_launch} and not at launch {seen.launch} (call {seen.call})"
    )


def _has_passed(worker: WorkerState, seen: NotFinite) -> bool:
    report = worker.report
    if not (report and report.record):
        return False
    return report.record.launches >= seen.launch + (0 if report.ended else _LAUNCHES_TO_NOTICE)


def _reported(workers: Sequence[WorkerState]) -> Finding | None:
    """A best loss begins as an infinity."""
    for worker in workers:
        for name, text in worker.report.numbers.items() if worker.report else ():
            is_loss = "loss" in name.lower() and (math.isnan(float(text)) or name == "loss")
            if is_loss and not math.isfinite(float(text)):
                return finding(_REASON, f"{worker.title} has reported {name} as {text}. {_ADVICE}")
    return None
