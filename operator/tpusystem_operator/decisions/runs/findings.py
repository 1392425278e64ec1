"""Keeps `status.findings`. Each is announced once, and its message follows the figures after that."""

from collections.abc import Sequence

from tpusystem.api.run import RunFailure, RunStatus, TPURun
from tpusystem.api.watching import MOST_FINDINGS, Finding
from tpusystem.model.findings import FindingReason
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.diagnosis import progress
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.findings import (
    batches,
    differences,
    exhaustion,
    moments,
    not_finite,
    replicas,
    waste,
)
from tpusystem_operator.decisions.findings.common import observed
from tpusystem_operator.decisions.inspection import surveys
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason

_FORECASTS = {
    FindingReason.MEMORY_GROWING: exhaustion.memory_growing,
    FindingReason.DISK_FILLING: exhaustion.disk_filling,
}
_WITH_FIGURES = (waste.recompiling, waste.input_bound, *_FORECASTS.values())
_SPOILS_THE_STATE = (FindingReason.REPLICAS_DIFFER.value, FindingReason.NOT_FINITE.value)
_COMPARING_SECONDS_PER_HOST = 0.001


def update(draft: Draft, run: TPURun, workers: Sequence[WorkerState], is_last: bool = False) -> None:
    """Call it before the run's progress is written, so that the figures share that write."""
    status = draft.status_of(run)
    accounting = progress.accounting_of(status, draft.now)
    is_due = is_last or draft.deadlines.passed(deadlines.RUN_PROGRESS, accounting.written or accounting.since)
    for find in _WITH_FIGURES:
        _add(draft, run, find(workers), may_reword=is_due)
    _look_for_nans(draft, run, workers, is_last)
    _compare_samples(draft, run, workers, is_last)
    if is_due and not is_last:
        _withdraw_forecasts(draft, run, workers)


def note_input_wait(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    if (seconds := waste.input_wait_seconds(workers)) is not None and not _is_ignored(
        run, FindingReason.INPUT_BOUND
    ):
        accounting = progress.accounting_of(draft.status_of(run), draft.now)
        amend(draft, run, accounting=accounting.model_copy(update={"input_wait_seconds": seconds}))


def explain_failure(draft: Draft, run: TPURun, verdict: Verdict | None) -> None:
    if verdict and verdict.reason is Reason.OUT_OF_DISK:
        _add(draft, run, exhaustion.after_running_out_of_disk(verdict.culprits), may_reword=True)
    known = _of_this_attempt(draft.status_of(run), FindingReason.MEMORY_GROWING)
    if verdict and verdict.reason is Reason.OUT_OF_MEMORY and known:
        _add(draft, run, exhaustion.after_running_out_of_memory(known, verdict.culprits), may_reword=True)


def fatal(run: TPURun, status: RunStatus) -> Finding | None:
    """The finding that `failOnFindings` ends the run for."""
    reasons = {reason.value for reason in run.spec.fail_on_findings or ()}
    return next((one for one in status.findings or () if one.reason in reasons), None)


def forbids_saving(run: TPURun, status: RunStatus) -> bool:
    """Given time to save, the program would make a spoilt state its newest checkpoint."""
    found = fatal(run, status)
    return found is not None and found.reason in _SPOILS_THE_STATE


def failure_of(found: Finding, attempt: int) -> RunFailure:
    culprit = found.culprits[0].model_dump() if len(found.culprits) == 1 else {}
    message = f"failOnFindings has ended the run for {found.reason}. {found.message}"
    return RunFailure(reason=found.reason, message=message, attempt=attempt, launch=found.launch, **culprit)


def of_replicas(status: RunStatus) -> Finding | None:
    """The latest attempt's, which may be a chip's doing."""
    return _of_this_attempt(status, FindingReason.REPLICAS_DIFFER)


def _look_for_nans(draft: Draft, run: TPURun, workers: Sequence[WorkerState], is_last: bool) -> None:
    """Whether one host had it first shows only once the others have had the time to report."""
    known = _of_this_attempt(draft.status_of(run), FindingReason.NOT_FINITE)
    if (known and known.launch) or not (found := not_finite.find(workers)):
        return
    if not (since := draft.memory.not_finite_since):
        draft.remember(not_finite_since=(since := draft.now))
        if not (is_last or not_finite.is_seen_by_all(workers)):
            surveys.ask(draft)
    if is_last or not_finite.is_seen_by_all(workers) or draft.deadlines.passed(deadlines.OTHER_HOSTS, since):
        _add(draft, run, found, may_reword=bool(found.launch))


def _compare_samples(draft: Draft, run: TPURun, workers: Sequence[WorkerState], is_last: bool) -> None:
    memory, has_details = draft.memory, is_last or surveys.is_answered(draft, workers)
    latest = sum(sample.launch for worker in workers for sample in observed(worker).samples)
    pause = _COMPARING_SECONDS_PER_HOST * len(workers)
    if not has_details and (
        latest == memory.compared_samples
        or not draft.deadlines.passed(deadlines.PROGRESS, memory.compared_at, pause)
    ):
        return
    found, status = moments.of(workers, is_last), draft.status_of(run)
    draft.remember(compared_samples=latest, compared_at=draft.now)
    _add(draft, run, batches.find(found, len(workers)), may_reword=False)
    if _is_ignored(run, FindingReason.REPLICAS_DIFFER) or _of_this_attempt(
        status, FindingReason.REPLICAS_DIFFER
    ):
        return
    differing = [one for one in found if one.identity not in memory.agreed and differences.find(one)]
    draft.remember(agreed=frozenset(one.identity for one in found) - {one.identity for one in differing})
    is_ready = bool(differing) and differing[0].is_settled and has_details
    if is_ready and (is_last or not _awaits_evidence(draft, workers, found, differing[0])):
        _add(draft, run, replicas.describe(workers, found, differing[0]), may_reword=False)
    elif differing:
        # Only a survey brings every host's latest samples, and the checksums of single arrays.
        draft.remember(compared_samples=None)
        if draft.deadlines.passed(deadlines.OTHER_HOSTS, memory.surveyed_at):
            surveys.ask(draft)


def _awaits_evidence(
    draft: Draft, workers: Sequence[WorkerState], sampled: Sequence[moments.Moment], moment: moments.Moment
) -> bool:
    found = differences.find(moment)
    if replicas.awaits_a_tiebreak(sampled, moment, found):
        deadline = deadlines.TIEBREAK
    elif not replicas.can_name_an_array(workers, found):
        deadline = deadlines.ARRAY_NAMES
    else:
        return False
    draft.remember(differing_since=(since := draft.memory.differing_since or draft.now))
    return not draft.deadlines.passed(deadline, since)


def _withdraw_forecasts(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    for reason, find in _FORECASTS.items():
        status = draft.status_of(run)
        known = _of_this_attempt(status, reason)
        if known and all(worker.in_contact and worker.report for worker in workers) and not find(workers):
            amend(draft, run, findings=tuple(one for one in status.findings or () if one != known) or None)
            message = f"The growth has stopped, and {reason.value} no longer holds."
            draft.add_run_event(run, EventReason.FINDING_WITHDRAWN, message)


def _add(draft: Draft, run: TPURun, found: Finding | None, may_reword: bool) -> None:
    if found is None or _is_ignored(run, reason := FindingReason(found.reason)):
        return
    status = draft.status_of(run)
    found, known = found.model_copy(update={"attempt": status.attempt}), list(status.findings or ())
    at = next((at for at, one in enumerate(known) if one.identity == found.identity), None)
    if at is None and len(known) < MOST_FINDINGS:
        known.append(found)
        draft.add_run_event(run, reason, found.message, warning=True)
    elif at is not None and (may_reword or known[at].attempt != status.attempt):
        known[at] = found
    amend(draft, run, findings=tuple(known))


def _of_this_attempt(status: RunStatus, reason: FindingReason) -> Finding | None:
    found = (
        one for one in status.findings or () if (one.reason, one.attempt) == (reason.value, status.attempt)
    )
    return next(found, None)


def _is_ignored(run: TPURun, reason: FindingReason) -> bool:
    return reason in run.spec.ignored_findings
