"""Describes a run's state now, for a user who has asked. It reports a hang sooner than an alarm would."""

from collections.abc import Sequence

from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.watching import Diagnosis
from tpusystem.model.errors import listed
from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import NEW_PODS, OUTPUT_LIMIT, Reason
from tpusystem_operator.decisions.diagnosis import (
    comparison,
    diagnoses,
    flight_records,
    hangs,
    progress,
    slow_hosts,
)
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState

_NOTABLE_WAIT = 0.3
_SHORTEST_WAIT_SECONDS = 0.01

_WITHOUT_JAX = (
    "The program has not used JAX so far, so there are no launches to compare. "
    "`kubectl tpu stacks` shows where it is."
)


def of(
    workers: Sequence[WorkerState], run: TPURun, status: RunStatus, is_whole: bool
) -> tuple[str, Diagnosis | None]:
    """`is_whole` says that every worker has answered."""
    if status.paused and status.message:
        return status.message, None
    if not is_whole:
        return "Not every worker has answered, so their records cannot be compared.", status.diagnosis
    if status.serving and any(worker.attempt and worker.attempt.idle for worker in workers):
        return f"It serves at {status.serving.address}, and is waiting for requests.", None
    records = flight_records.comparable(workers)
    if records is None:
        if any(record.state is ProcessState.UNRECORDED for record in flight_records.of_each(workers)):
            return "The flight recorder is off. `kubectl tpu stacks` shows where the workers are.", None
        return _WITHOUT_JAX, None
    found = hangs.find(
        workers, records, lambda record: record.suspicious or flight_records.stands_still(record)
    )
    # Until the run's own pace says otherwise, a launch that all wait for is only a long one.
    if found and found.reason == Reason.ALL_WAITING and not any(record.suspicious for record in records):
        found = None
    found = found or hangs.find_alarming(run, workers, records)
    found = found or slow_hosts.find(workers, records, status.diagnosis.culprits if status.diagnosis else ())
    message = found.message if found else _nothing_holds_it_up(workers, records, status)
    return as_line(message, OUTPUT_LIMIT), found


def of_silence(workers: Sequence[WorkerState], answered: Sequence[bool]) -> str | None:
    if any(worker.report and worker.report.survey is None for worker in workers):
        return f"These pods have the agent of an earlier release, which has no flight recorder. {NEW_PODS}"
    silent = [rank for rank, has_answered in enumerate(answered) if not has_answered]
    return f"{diagnoses.named(workers, silent)} did not answer." if silent else None


def _nothing_holds_it_up(workers: Sequence[WorkerState], records: Sequence[Record], status: RunStatus) -> str:
    reasons = dict.fromkeys(one.reason for one in status.findings or ())
    but = f"The run moves, but has {'findings' if len(reasons) > 1 else 'a finding'}: {listed(reasons)}."
    so_far = but if reasons else "Nothing is wrong so far."
    if compiling := [rank for rank, record in enumerate(records) if record.compiling]:
        return f"{so_far} Compiling: {_who(workers, compiling)}."
    working = [rank for rank, record in enumerate(records) if not flight_records.stands_still(record)]
    if not working:
        return (
            f"Nothing has been launched for {diagnoses.quiet_seconds(records)} s, and no worker holds up the "
            f"others. {diagnoses.describe_places(workers, records)}"
        )
    if any(comparison.is_waiting(record) and flight_records.stands_still(record) for record in records):
        return f"{so_far} Working alone while the others wait: {_who(workers, working)}."
    # Hosts that each work on their own data never wait for one that has stopped.
    if quiet := [rank for rank, one in enumerate(records) if one.suspicious and not comparison.has_left(one)]:
        theirs = [records[rank] for rank in quiet]
        return (
            f"Nobody waits for {_who(workers, quiet)}, where nothing has been launched for "
            f"{diagnoses.quiet_seconds(theirs)} s. {diagnoses.describe_places(workers, records, quiet)}"
        )
    pace = progress.of(records)
    step = f", and a step of {pace.program} takes {pace.step_seconds:g} s" if pace.step_seconds else ""
    # The table below this message shows the same, some time before it is a finding.
    late = min(record.late_share or 0 for record in records)
    is_waiting = late >= _NOTABLE_WAIT and late * (pace.step_seconds or 0) >= _SHORTEST_WAIT_SECONDS
    well = f"The run moves, but its chips wait for {late:.0%} of each step." if is_waiting else "All is well."
    return f"{but if reasons else well} Every worker has made {pace.launches} launches{step}."


def _who(workers: Sequence[WorkerState], ranks: Sequence[int]) -> str:
    name = "Every worker" if len(ranks) == len(workers) else diagnoses.named(workers, ranks)
    return name[0].lower() + name[1:]
