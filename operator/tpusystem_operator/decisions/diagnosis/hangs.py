"""Decides when a program that stands still has hung, both for its diagnosis and for stopping it."""

from collections.abc import Callable, Sequence

from tpusystem.api.run import RunFailure, RunStatus, TPURun
from tpusystem.api.watching import Diagnosis
from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Evidence, Reason
from tpusystem_operator.decisions.diagnosis import accusations, comparison, diagnoses, flight_records
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.state.workers import WorkerState

# Before its first launch, a program may well wait some minutes for a download.
_LONGEST_START_SECONDS = 300
_MAY_BE_THE_HOSTS = (Reason.HOST_STUCK, Reason.ALL_WAITING)
_REPEATED = (
    "The last attempt hung at the same launch and line, so this is the program's own failure, and counts "
    "against no node."
)


def live_records(workers: Sequence[WorkerState]) -> list[Record] | None:
    """The comparable records, or None if one is out of date: that worker's program may have gone on."""
    is_current = all(worker.in_contact or worker.surely_stopped for worker in workers)
    return flight_records.comparable(workers) if is_current else None


def find(
    workers: Sequence[WorkerState],
    records: Sequence[Record],
    is_still: Callable[[Record], bool],
    is_over: bool = False,
) -> Diagnosis | None:
    """Diagnoses only if every remaining program `is_still`: while one works, the rest may rightly wait."""
    if not all(is_still(record) or comparison.has_left(record) for record in records):
        return None
    if all(record.state in (ProcessState.ABSENT, ProcessState.LEAVING) for record in records):
        return None
    holdup = comparison.compare(records, is_over)
    if holdup is None:
        return None
    return accusations.in_a_diagnosis(diagnoses.describe(holdup, workers, records), workers)


def find_alarming(run: TPURun, workers: Sequence[WorkerState], records: Sequence[Record]) -> Diagnosis | None:
    """A standstill that has lasted long enough for an alarm."""
    if any(map(comparison.is_waiting, records)):
        return find(workers, records, lambda record: record.suspicious)
    # A session is idle between cells.
    if run.spec.session or not all(map(_is_blocked, records)):
        return None
    # Nobody waits for a launch, so differences between the hosts' launches are not the cause.
    return diagnoses.describe(comparison.all_waiting(records), workers, records)


def _is_blocked(record: Record) -> bool:
    """If all programs are blocked it is a hang, even if none waits for another, as when their input stops."""
    has_begun = record.launches > 0 or record.quiet_seconds >= _LONGEST_START_SECONDS
    return record.state is ProcessState.ALIVE and record.suspicious and has_begun and not record.is_busy


def to_stop_for(workers: Sequence[WorkerState]) -> Diagnosis | None:
    """A hang that has lasted for `hangTimeoutSeconds`, or a wait for a host that will never come."""
    records = live_records(workers)
    if records is None:
        return None
    if overdue := find(workers, records, lambda record: record.overdue, is_over=True):
        return overdue
    holdup = comparison.find_left(records)
    waiting = filter(comparison.is_waiting, records)
    return (
        diagnoses.describe(holdup, workers, records)
        if holdup and all(map(flight_records.stands_still, waiting))
        else None
    )


def is_repeated(diagnosis: Diagnosis, status: RunStatus) -> bool:
    last = status.failure
    return (
        last is not None
        and last.attempt == status.attempt - 1
        and Reason(diagnosis.reason) in _MAY_BE_THE_HOSTS
        and (last.reason, last.launch, last.place) == (diagnosis.reason, diagnosis.launch, diagnosis.place)
    )


def verdict_of(diagnosis: Diagnosis, workers: Sequence[WorkerState], repeated: bool = False) -> Verdict:
    at_fault = {(culprit.slice, culprit.worker) for culprit in diagnosis.culprits}
    reason = Reason(diagnosis.reason)
    return Verdict(
        reason,
        Evidence.SILENT,
        f"{diagnosis.message} {_REPEATED}" if repeated else diagnosis.message,
        [worker for worker in workers if (worker.slice_index, worker.status.id) in at_fault],
        stacks=diagnosis.stacks,
        launch=diagnosis.launch,
        place=diagnosis.place,
        is_programs_own=repeated or reason not in _MAY_BE_THE_HOSTS,
    )


def with_culprit(stalled: RunFailure, workers: Sequence[WorkerState], stall_seconds: int) -> RunFailure:
    """Adds a culprit to a stall if the records show a hang. A program that prints nothing may be working."""
    seconds = min(flight_records.SHORTEST_STANDSTILL_SECONDS, stall_seconds / 2)
    records = flight_records.comparable(workers)
    found = (
        find(workers, records, lambda record: flight_records.stands_still(record, seconds))
        if records
        else None
    )
    if found is None:
        return stalled
    culprit = found.culprits[0].model_dump() if found.culprits else {}
    message = f"{stalled.message} {found.message}"
    return stalled.model_copy(
        update={"message": message, "launch": found.launch, "place": found.place, **culprit}
    )
