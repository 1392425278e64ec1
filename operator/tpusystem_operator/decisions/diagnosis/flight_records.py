"""The workers' flight records, prepared for comparison."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Report
from tpusystem_operator.decisions.state.workers import WorkerState

SHORTEST_STANDSTILL_SECONDS = 3
_STANDSTILL_STEPS = 3


def of_each(workers: Sequence[WorkerState]) -> list[Record]:
    """The records of the workers that have one."""
    return [worker.report.record for worker in workers if worker.report and worker.report.record]


def comparable(workers: Sequence[WorkerState]) -> list[Record] | None:
    """The records by rank. None unless every worker is recorded, and some have used JAX."""
    found = of_each(workers)
    if len(found) < len(workers) or any(record.state is ProcessState.UNRECORDED for record in found):
        return None
    latest = max((record.process for record in found), default=0)
    reports = (worker.report for worker in workers if worker.report)
    return [_with_exit(*pair, latest) for pair in zip(found, reports, strict=True)] if latest else None


def stands_still(record: Record, seconds: float = SHORTEST_STANDSTILL_SECONDS) -> bool:
    """Whether the program has been quiet for longer than between two steps. That need not be an alarm yet."""
    return record.quiet_seconds >= max(seconds, _STANDSTILL_STEPS * (record.step_seconds or 0))


def _with_exit(record: Record, report: Report, latest_process: int) -> Record:
    if report.attempt and report.attempt.succeeded and record.process < latest_process:
        return Record(ProcessState.LEAVING, latest_process)
    # The process ended without a note, as with os._exit(0), or its wrapper hides its failure.
    if record.state is ProcessState.GONE and not report.fault:
        return replace(record, state=ProcessState.LEAVING)
    return record
