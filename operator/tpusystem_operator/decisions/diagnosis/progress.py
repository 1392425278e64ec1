"""A running attempt's pace, and where its time has gone."""

from collections.abc import Sequence
from statistics import median_low

from tpusystem.api.run import RunStatus
from tpusystem.api.system_status import StopCause, Stopping
from tpusystem.api.watching import Accounting, Progress, RunTime, Work
from tpusystem.model.records import TEXT_LIMIT, Outcome, Record
from tpusystem_operator.decisions.diagnosis.diagnoses import quiet_seconds
from tpusystem_operator.decisions.state.text import as_line

FAILURES = (StopCause.FAULT, StopCause.TIMEOUT, StopCause.STALLED, StopCause.HUNG)


def of(records: Sequence[Record]) -> Progress:
    paces = [(record.step_seconds, record.program or "") for record in records if record.step_seconds]
    step_seconds, program = median_low(paces) if paces else (None, records[0].program)
    return Progress(
        launches=min(record.launches for record in records),
        program=as_line(program, TEXT_LIMIT) if program else None,
        step_seconds=step_seconds,
    )


def accounting_of(status: RunStatus, now: float) -> Accounting:
    """An attempt that an earlier release began has no accounting yet."""
    return status.accounting or Accounting(since=status.start_time or now, before=RunTime())


def time_of(status: RunStatus, records: Sequence[Record], stopping: Stopping | None, now: float) -> RunTime:
    accounting = accounting_of(status, now)
    parts = parts_of_the_attempt(status, records, stopping, now)
    furthest = work_before(accounting).furthest
    if accounting.resumed_at is not None:
        parts["repeated"] = min(parts["running"], max(round(furthest - accounting.resumed_at), 0))
    elif accounting.is_settled:
        parts["unknown"] = min(parts["running"], round(furthest))
    training = parts["running"]
    parts["running"] -= parts.get("repeated", 0) + parts.get("unknown", 0)
    # The wait is spread evenly over the training, and what falls into repeated work is lost anyway.
    waited = min((accounting.input_wait_seconds or 0) / max(training, 1), 1)
    parts["input_wait"] = round(waited * parts["running"])
    parts["running"] -= parts["input_wait"]
    before = dict(accounting.before)
    return RunTime(**before | {name: (before[name] or 0) + seconds for name, seconds in parts.items()})


def work_before(accounting: Accounting) -> Work:
    """Of attempts that an earlier release counted, only the time is known."""
    return accounting.work_before or Work(furthest=accounting.before.running + accounting.before.input_wait)


def parts_of_the_attempt(
    status: RunStatus, records: Sequence[Record], stopping: Stopping | None, now: float
) -> dict[str, int]:
    """By the names in `RunTime`. Here `running` is all of its training, whether new or not."""
    accounting = accounting_of(status, now)
    diagnosis = (stopping and stopping.diagnosis) or status.diagnosis
    failed_at = stopping.time if stopping and stopping.cause in FAILURES else now
    if stopping and stopping.cause is StopCause.STALLED:
        failed_at -= quiet_seconds(records)
    elif stopping and stopping.cause is StopCause.FAULT:
        # The others have been waiting for the host since before anybody knew that it was gone.
        waiting = (one for one in records if one.step_seconds and one.last_launch is Outcome.PENDING)
        failed_at -= max((one.quiet_seconds for one in waiting), default=0)
    lost_since = min(failed_at, (diagnosis and diagnosis.since) or now, now)
    measured = {
        "lost": accounting.hung_seconds + now - lost_since,
        "compiling": median_low([record.compiling_seconds for record in records] or [0]),
        "starting": median_low([record.starting_seconds for record in records] or [0]),
    }
    if accounting.blocked_seconds is not None:
        measured["checkpointing"] = accounting.blocked_seconds
    # The parts come from several clocks, and a hang may fall into the start.
    rest, parts = max(round(now - accounting.since), 0), {}
    for name, seconds in measured.items():
        parts[name] = min(round(seconds), rest)
        rest -= parts[name]
    return parts | {"running": rest}
