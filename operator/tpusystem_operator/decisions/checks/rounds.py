"""Checks an idle system again, and publishes what the checks measured.

Rounds are counted in memory and in the reports, not in status, so an idle system costs no writes.
"""

import math
import statistics
from collections.abc import Sequence

from tpusystem.api.system_status import CheckResult
from tpusystem.model import checks, labels
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState

STRAGGLER_FACTOR = 5

_UNITS = {checks.MATMUL: "GFLOP/s", checks.ALL_REDUCE: "GB/s"}
_NOTABLE_CHANGE = 0.25
_MOST_STRAGGLERS = 32


def round_is_finished(draft: Draft, workers: Sequence[WorkerState]) -> bool:
    wanted = draft.memory.check_round
    return all(worker.report and worker.report.checked_round == wanted for worker in workers)


def unanswered_request(draft: Draft) -> str:
    request = draft.system.metadata.annotations.get(labels.CHECK_REQUEST, "")[:253]
    return "" if request == draft.status.check_request else request


def is_due(draft: Draft, last_checked_at: float | None) -> bool:
    """A check is also due when the time of the last one is not known, as after the operator's restart."""
    interval = draft.spec.checks.interval_seconds
    return interval > 0 and draft.deadlines.passed(deadlines.CHECK_INTERVAL, last_checked_at or 0, interval)


def awaits_second_reading(draft: Draft) -> bool:
    memory = draft.memory
    if memory.suspected_round != memory.check_round - 1 or memory.round_since is None:
        return False
    return not draft.deadlines.passed(deadlines.SECOND_READING, memory.round_since)


def update_rounds(draft: Draft, workers: Sequence[WorkerState]) -> None:
    """Publishes a round that has finished, and begins the next if one is asked for or due."""
    # An agent may have heard of a round from an operator that has restarted since.
    highest = max((worker.report.check_round for worker in workers if worker.report), default=0)
    if highest > draft.memory.check_round:
        _begin_round(draft, highest)
    if round_is_finished(draft, workers) and draft.memory.checked_at is None:
        _publish_round(draft, workers)
    if not round_is_finished(draft, workers):
        return
    if request := unanswered_request(draft):
        draft.remember(check_request=request)
    if request or is_due(draft, draft.memory.last_checked_at):
        _begin_round(draft, draft.memory.check_round + 1)


def _publish_round(draft: Draft, workers: Sequence[WorkerState]) -> None:
    memory, results = draft.memory, _results(workers)
    if _is_newly_slow(draft, results) and memory.suspected_round != memory.check_round - 1:
        # One slow reading may be noise, so it takes two in a row.
        draft.remember(suspected_round=memory.check_round)
        unaccused = tuple(result.model_copy(update={"stragglers": None}) for result in results)
        draft.set(checks=draft.status.checks or unaccused)
        _begin_round(draft, memory.check_round + 1)
        return
    if memory.check_request is not None:
        draft.set(checks=results, check_request=memory.check_request)
    elif _differ(draft.status.checks, results):
        draft.set(checks=results)
    draft.remember(checked_at=draft.now, last_checked_at=draft.now, round_since=None, check_request=None)


def publish_failed_check(draft: Draft, name: str) -> None:
    if name in checks.ALL:
        ran = checks.ALL[: checks.ALL.index(name) + 1]
        draft.set(checks=tuple(CheckResult(name=check, passed=check != name) for check in ran))


def _begin_round(draft: Draft, number: int) -> None:
    draft.remember(check_round=number, round_since=draft.now, checked_at=None)


def _results(workers: Sequence[WorkerState]) -> tuple[CheckResult, ...]:
    results = []
    for name in checks.ALL:
        measured = [(worker.report.rates.get(name, 0) / 1e9, worker) for worker in workers if worker.report]
        measured = [(rate, worker) for rate, worker in measured if 0 < rate < math.inf]
        if name not in _UNITS or not measured:
            results.append(CheckResult(name=name, passed=True))
            continue
        rates = [rate for rate, _ in measured]
        median = statistics.median_high(rates)
        # In a collective everybody waits for the slowest, so only local work can single one out.
        slow = [
            w.culprit for rate, w in measured if name == checks.MATMUL and rate * STRAGGLER_FACTOR < median
        ]
        results.append(
            CheckResult(
                name=name,
                passed=True,
                unit=_UNITS[name],
                median=float(f"{median:.3g}"),
                lowest=float(f"{min(rates):.3g}"),
                stragglers=tuple(slow[:_MOST_STRAGGLERS]) or None,
            )
        )
    return tuple(results)


def _is_newly_slow(draft: Draft, results: Sequence[CheckResult]) -> bool:
    known = {culprit for result in draft.status.checks or () for culprit in result.stragglers or ()}
    return any(culprit not in known for result in results for culprit in result.stragglers or ())


def _differ(old: Sequence[CheckResult] | None, new: Sequence[CheckResult]) -> bool:
    def outline(results: Sequence[CheckResult]) -> list[object]:
        return [(result.name, result.passed, result.stragglers, result.unit) for result in results]

    if old is None or outline(old) != outline(new):
        return True
    return any(
        not math.isclose(before or 0, after or 0, rel_tol=_NOTABLE_CHANGE)
        for was, now in zip(old, new, strict=True)
        for before, after in ((was.median, now.median), (was.lowest, now.lowest))
    )
