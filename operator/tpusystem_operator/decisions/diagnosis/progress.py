"""A running attempt's pace, and where its time has gone."""

from collections.abc import Sequence
from statistics import median_low

from tpusystem.api.run import RunStatus
from tpusystem.api.system_status import StopCause, Stopping
from tpusystem.api.watching import Accounting, Progress, RunTime
from tpusystem.model.records import TEXT_LIMIT, Record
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
    diagnosis = (stopping and stopping.diagnosis) or status.diagnosis
    failed_at = stopping.time if stopping and stopping.cause in FAILURES else now
    if stopping and stopping.cause is StopCause.STALLED:
        failed_at -= quiet_seconds(records)
    lost_since = min(failed_at, (diagnosis and diagnosis.since) or now, now)
    parts = {
        "lost": accounting.hung_seconds + now - lost_since,
        "compiling": median_low([record.compiling_seconds for record in records] or [0]),
        "starting": median_low([record.starting_seconds for record in records] or [0]),
    }
    # The parts come from several clocks, and a hang may fall into the start.
    rest, time = max(round(now - accounting.since), 0), dict(accounting.before)
    for name, seconds in parts.items():
        part = min(round(seconds), rest)
        time[name], rest = time[name] + part, rest - part
    return RunTime(**time | {"running": time["running"] + rest})
