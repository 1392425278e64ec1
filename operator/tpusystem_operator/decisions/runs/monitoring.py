"""Keeps the active run's `diagnosis`, `progress` and `time` up to date."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.watching import Diagnosis
from tpusystem.model.records import Record
from tpusystem_operator.decisions.diagnosis import comparison, flight_records, hangs, progress, slow_hosts
from tpusystem_operator.decisions.inspection import surveys
from tpusystem_operator.decisions.runs import checkpoints, findings, history, work
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason, stored_reason

_SHORTEST_SURVEY_PAUSE = 2


def update(draft: Draft, workers: Sequence[WorkerState]) -> None:
    run, records = draft.active_run, hangs.live_records(workers)
    if run is None or records is None:
        return
    # Records change all the time, and only a change in kind wakes the operator.
    draft.deadlines.look_again_at(draft.now + deadlines.COMPARISON.seconds)
    _watch_for_exits(draft, records)
    if not records_are_settled(draft, workers):
        return
    status = draft.status_of(run)
    accounting = progress.accounting_of(status, draft.now)
    is_first = accounting.written is None and all(record.launches for record in records)
    is_due = (
        is_first
        or draft.deadlines.passed(deadlines.RUN_PROGRESS, accounting.written or accounting.since)
        or checkpoints.have_news(draft, run, workers)
    )

    found = hangs.find_alarming(run, workers, records)
    if found and found.culprits and not found.place and not status.diagnosis:
        # A process that has not used JAX reports where it is only in a survey.
        surveys.ask(draft)
    _set_diagnosis(draft, run, found or _slow_hosts(draft, workers, records, status.diagnosis), is_due)
    if is_due:
        write_progress(draft, run, workers, draft.now)
    elif (changed := draft.status_of(run)).diagnosis != status.diagnosis:
        amend(draft, run, time=progress.time_of(changed, records, None, draft.now))


def records_are_settled(draft: Draft, workers: Sequence[WorkerState]) -> bool:
    """The report that a worker has left can arrive before the reports that its peers have moved on."""
    since = draft.memory.left_since
    heard_at = (worker.last.at for worker in workers if worker.last and not worker.surely_stopped)
    return since is None or all(at >= since + _SHORTEST_SURVEY_PAUSE for at in heard_at)


def write_progress(
    draft: Draft, run: TPURun, workers: Sequence[WorkerState], now: float, is_last: bool = False
) -> None:
    records = flight_records.comparable(workers) or ()
    # A worker that is lost takes its record along, and the others' still say where the time went.
    timed = records or [one for one in flight_records.of_each(workers) if one.process]
    checkpoints.note_latest(draft, run, workers, now)
    findings.note_input_wait(draft, run, workers)
    seconds = progress.parts_of_the_attempt(draft.status_of(run), timed, draft.stopping, now)["running"]
    work.update(draft, run, workers, seconds, is_last)
    status = draft.status_of(run)
    amend(
        draft,
        run,
        progress=progress.of(records) if records else status.progress,
        time=progress.time_of(status, timed, draft.stopping, now),
        accounting=progress.accounting_of(status, now).model_copy(update={"written": now}),
    )
    history.note_loss(draft, run, draft.now - now)


def _watch_for_exits(draft: Draft, records: Sequence[Record]) -> None:
    """Once some have left, asks the rest whether they wait for them, and ever less often."""
    left = sum(map(comparison.has_left, records))
    since = (draft.memory.left_since or draft.now) if 0 < left < len(records) else None
    draft.remember(left_since=since)
    if since is None:
        return
    asked_at = max(draft.memory.surveyed_at, since)
    if draft.deadlines.passed(
        deadlines.PROGRESS, asked_at, max(_SHORTEST_SURVEY_PAUSE, (asked_at - since) / 4)
    ):
        surveys.ask(draft)


def _slow_hosts(
    draft: Draft, workers: Sequence[WorkerState], records: Sequence[Record], old: Diagnosis | None
) -> Diagnosis | None:
    known = old if old and old.reason == slow_hosts.REASON.value else None
    if not slow_hosts.is_measured(records):
        return known
    found = slow_hosts.find(workers, records, known.culprits if known else ())
    if found is None or (known and found.culprits == known.culprits) or surveys.is_answered(draft, workers):
        return found
    # Reports are up to 15 s apart, so when all hosts slow down, the first to report it looks like a slow
    # host.
    if draft.deadlines.passed(deadlines.COMPARISON, draft.memory.surveyed_at):
        surveys.ask(draft)
    return known


def _set_diagnosis(draft: Draft, run: TPURun, new: Diagnosis | None, refresh: bool) -> None:
    status = draft.status_of(run)
    old = status.diagnosis
    if old and new and (old.reason, old.culprits, old.launch) == (new.reason, new.culprits, new.launch):
        if refresh or (new.place and not old.place):
            amend(draft, run, diagnosis=new.model_copy(update={"since": old.since}))
        return
    if new:
        draft.add_run_event(run, stored_reason(new.reason), new.message, warning=True)
    elif old:
        message = f"The run has moved on, and {old.reason} no longer holds."
        draft.add_run_event(run, EventReason.DIAGNOSIS_WITHDRAWN, message)
    else:
        return
    accounting = progress.accounting_of(status, draft.now)
    if old and old.since:
        hung = max(round(((new and new.since) or draft.now) - old.since), 0)
        accounting = accounting.model_copy(update={"hung_seconds": accounting.hung_seconds + hung})
    amend(draft, run, diagnosis=new, accounting=accounting)
