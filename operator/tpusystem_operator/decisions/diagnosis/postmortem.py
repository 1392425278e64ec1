"""Corrects the verdict on a run's failure by what the workers' records show.

A program can wrap, log or swallow the error that a peer caused, so what it said is weaker evidence than
how far it had come.
"""

import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tpusystem.model.records import Outcome, Record
from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason
from tpusystem_operator.decisions.diagnosis import (
    accusations,
    blame,
    comparison,
    diagnoses,
    flight_records,
    hangs,
    tpu_faults,
)
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.diagnosis.faults import reported_fault
from tpusystem_operator.decisions.diagnosis.stack_groups import reported_stacks
from tpusystem_operator.decisions.state.workers import WorkerState

_ABORTED = 128 + signal.SIGABRT


def verdict_on(workers: Sequence[WorkerState], is_run: bool) -> Verdict | None:
    verdict = blame.verdict_on(workers)
    if verdict is None:
        return None
    if verdict.evidence is Evidence.OUTSIDE:
        return _with_last_record(verdict) if is_run else verdict
    if verdict.reason is Reason.JOINED_TWICE and verdict.fault:
        return replace(verdict, message=f"The run {verdict.fault.message.rstrip('.')}.", culprits=())
    if verdict.reason is Reason.PROGRAM_FAILED:
        verdict = _among_failed_programs(workers, verdict)
    elif verdict.reason in (Reason.START_FAILED, Reason.NEVER_EXITED) and _is_shared_by_most(
        workers, verdict
    ):
        verdict = _without_a_culprit(workers, verdict.culprits)
    if is_run and _may_be_a_consequence(verdict) and (found := _by_comparison(workers, verdict)):
        return found
    verdict = accusations.in_a_verdict(tpu_faults.correct(workers, verdict), workers)
    return verdict if verdict.culprits or not is_run else replace(verdict, stacks=reported_stacks(workers))


def is_an_abort(verdict: Verdict) -> bool:
    """JAX aborts a program whose coordinator has gone, and its last words are not always recognized."""
    is_aborted = verdict.fault is not None and verdict.fault.exit_code == _ABORTED
    return verdict.reason is Reason.PROGRAM_FAILED and is_aborted


def _record(worker: WorkerState) -> Record:
    return (worker.report and worker.report.record) or Record()


def _among_failed_programs(workers: Sequence[WorkerState], verdict: Verdict) -> Verdict:
    failed = [worker for worker in verdict.culprits if _record(worker).last_launch is not Outcome.FAILED]
    failed = failed or list(verdict.culprits)
    alike = defaultdict(list)
    for worker in failed:
        fault = reported_fault(worker)
        alike[blame.kind_of(fault) if fault else ()].append(worker)
    most = max(alike.values(), key=len)
    if len(most) > max(len(workers) / 2, 1):
        if len(alike) == 1:
            return _without_a_culprit(workers, most)
        failed = [worker for group in alike.values() if group is not most for worker in group]
    elif all(_record(worker).process for worker in failed):
        fewest = min(_record(worker).launches for worker in failed)
        # The others had gone on to a launch that could not finish without these.
        failed = [
            w for w in failed if _record(w).launches == fewest or _record(w).last_launch is Outcome.FINISHED
        ]
    chosen = set(map(id, failed))
    return blame.verdict_on(workers, lambda w: reported_fault(w) if id(w) in chosen else None) or verdict


def _is_shared_by_most(workers: Sequence[WorkerState], verdict: Verdict) -> bool:
    kinds = {blame.kind_of(fault) for fault in map(reported_fault, verdict.culprits) if fault}
    return len(kinds) == 1 and len(verdict.culprits) > max(len(workers) / 2, 1)


def _without_a_culprit(workers: Sequence[WorkerState], failed: Sequence[WorkerState]) -> Verdict:
    fault = reported_fault(failed[0])
    assert fault
    who = "All workers" if len(failed) == len(workers) else f"{len(failed)} of {len(workers)} workers"
    place = _record(failed[0]).place
    where = f", in {place}" if place and all(_record(worker).place == place for worker in failed) else ""
    message = f"{who} failed alike{where}. Each {fault.message[:MESSAGE_LIMIT].rstrip('.')}."
    return Verdict(fault.reason, Evidence.OWN, message, fault=fault)


def _may_be_a_consequence(verdict: Verdict) -> bool:
    """A mismatch between hosts ends in errors from the collectives, or in libtpu ending the session."""
    if verdict.reason in (Reason.PEER_LOST, Reason.TPU_FAULT):
        return True
    waited = all(_record(worker).last_launch is Outcome.FAILED for worker in verdict.culprits)
    return is_an_abort(verdict) or (verdict.reason is Reason.PROGRAM_FAILED and waited)


def _by_comparison(workers: Sequence[WorkerState], verdict: Verdict) -> Verdict | None:
    """Records are compared only once all programs have ended, when they are complete."""
    records = flight_records.comparable(workers) if all(worker.surely_stopped for worker in workers) else None
    holdup = comparison.compare(records, is_over=True) if records else None
    if records is None or holdup is None or holdup.reason is Reason.ALL_WAITING:
        return None
    if holdup.reason is Reason.HOST_STUCK and not _was_waited_for(holdup, records, verdict):
        return None
    found = hangs.verdict_of(diagnoses.describe(holdup, workers, records), workers)
    # The exit code comes from the hosts that gave up waiting. A host that left exited without an error.
    fault = None if holdup.reason is Reason.HOST_LEFT else _first_to_give_up(workers, verdict)
    return replace(found, fault=fault, is_programs_own=True)


def _was_waited_for(holdup: comparison.Holdup, records: Sequence[Record], verdict: Verdict) -> bool:
    """Some host is always the last. It is the cause only if the others timed out, or it stood still."""
    if verdict.reason is not Reason.PEER_LOST:
        return False
    timed_out = holdup.barrier and any(record.wait and record.wait.failed for record in records)
    return bool(timed_out) or all(flight_records.stands_still(records[rank]) for rank in holdup.culprits)


def _first_to_give_up(workers: Sequence[WorkerState], verdict: Verdict) -> Fault | None:
    faults = filter(None, map(reported_fault, workers))
    return next((fault for fault in faults if fault.exit_code != _ABORTED), verdict.fault)


def _with_last_record(verdict: Verdict) -> Verdict:
    """A container that is started again finds the record that its program left."""
    worker = verdict.culprits[0] if verdict.culprits else None
    report = worker.last.report if worker and worker.last and worker.restarted else None
    record = report.record if report and not report.epoch else None
    if record is None:
        return verdict
    last = record.launch(record.launches)
    message = f"{verdict.message} Its program had made {record.launches} launches"
    message += f", the last of {last.name}" if last else ""
    message += f", and was in {record.place}." if record.place else "."
    return replace(verdict, message=message, launch=record.launches)
