"""Checks an idle system again, and publishes what the checks measured.

Rounds are counted in memory and in the reports, not in status, so a system at rest costs no writes.
"""

import math
import statistics
from collections.abc import Sequence

from tpusystem.api.system_status import CheckResult
from tpusystem.model import labels
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.workers import WorkerState

CHECKS = ("Arithmetic", "Matmul", "AllReduce", "RingPermute")
STRAGGLER_FACTOR = 5

_UNITS = {"Matmul": "GFLOP/s", "AllReduce": "GB/s"}
_NOTABLE_CHANGE = 0.25
_MOST_STRAGGLERS = 32


def round_is_finished(draft: Draft, crew: Sequence[WorkerState]) -> bool:
    """An agent may have heard of a round from an operator that has restarted since."""
    reports = [member.report for member in crew if member.report]
    highest = max((report.check_round for report in reports), default=0)
    if highest > draft.memory.check_round:
        _begin_round(draft, highest)
    wanted = draft.memory.check_round
    return len(reports) == len(crew) and all(report.checked_round == wanted for report in reports)


def review(draft: Draft, crew: Sequence[WorkerState], may_begin_round: bool) -> bool:
    """After a finished round. Returns whether the runtimes are still free."""
    memory = draft.memory
    request = draft.system.metadata.annotations.get(labels.CHECK_REQUEST, "")[:253]
    answered = memory.check_request is not None
    if memory.checked_at is None or answered:
        results = _results(crew)
        if _is_newly_slow(draft, results) and memory.suspected_round != memory.check_round - 1:
            # One slow reading may be noise, so it takes two in a row.
            draft.remember(suspected_round=memory.check_round)
            draft.set(
                checks=draft.status.checks
                or tuple(r.model_copy(update={"stragglers": None}) for r in results)
            )
            _begin_round(draft, memory.check_round + 1)
            return False
        if answered or _differ(draft.status.checks, results):
            draft.set(checks=results)
        if answered:
            draft.set(check_request=memory.check_request)
        draft.remember(checked_at=draft.now, round_since=None, check_request=None)

    interval = draft.spec.checks.interval_seconds
    if request and request != draft.status.check_request:
        draft.remember(check_request=request)
    elif not (may_begin_round and interval and draft.due((draft.memory.checked_at or 0) + interval)):
        return True
    _begin_round(draft, memory.check_round + 1)
    return False


def publish_failed_check(draft: Draft, name: str) -> None:
    if name in CHECKS:
        ran = CHECKS[: CHECKS.index(name) + 1]
        draft.set(checks=tuple(CheckResult(name=check, passed=check != name) for check in ran))


def _begin_round(draft: Draft, number: int) -> None:
    draft.remember(check_round=number, round_since=draft.now, checked_at=None)


def _results(crew: Sequence[WorkerState]) -> tuple[CheckResult, ...]:
    results = []
    for name in CHECKS:
        measured = [(member.report.rates.get(name, 0) / 1e9, member) for member in crew if member.report]
        measured = [(rate, member) for rate, member in measured if 0 < rate < math.inf]
        if name not in _UNITS or not measured:
            results.append(CheckResult(name=name, passed=True))
            continue
        rates = [rate for rate, _ in measured]
        median = statistics.median_high(rates)
        # In a collective everybody waits for the slowest, so only local work can single one out.
        slow = [m.culprit for rate, m in measured if name == "Matmul" and rate * STRAGGLER_FACTOR < median]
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
