"""The attempt that holds the system: its start, when to stop it, and what came of it.

A run's status is always written before the system's. So the system names a run as active only after
the run counts that attempt, and lets go of it only after the run has the result.
"""

from collections.abc import Sequence

from tpusystem.api.run import RunFailure, RunPhase, TPURun
from tpusystem.api.system_status import ActiveRun, StopCause
from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, Evidence, Reason
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs import stacks
from tpusystem_operator.decisions.epochs.workers import WorkerState
from tpusystem_operator.decisions.failures.blame import Verdict
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.snapshot import Event, RunWrite
from tpusystem_operator.decisions.status.text import as_text
from tpusystem_operator.facts import Remark

GRACE_SECONDS = 30
GRACE_AFTER_OWN_FAILURE = 5

_PROGRAMS_OWN = (Reason.PROGRAM_FAILED, Reason.START_FAILED, Reason.OUT_OF_MEMORY, Reason.PEER_LOST)


def active_run(draft: Draft) -> TPURun | None:
    """None also when the run has been deleted, or already has this attempt's result."""
    active = draft.status.active_run
    for run in draft.snapshot.runs if active else ():
        if active and run.metadata.uid == active.uid:
            status = draft.status_of(run)
            return run if status.phase is RunPhase.RUNNING and status.attempt == active.attempt else None
    return None


def is_programs_own(draft: Draft, verdict: Verdict) -> bool:
    return draft.status.active_run is not None and verdict.reason in _PROGRAMS_OWN


def grace_seconds(draft: Draft, verdict: Verdict | None) -> int:
    assert draft.status.active_run
    chosen = draft.status.active_run.grace_period_seconds
    own = verdict and is_programs_own(draft, verdict) and verdict.evidence is not Evidence.VICTIM
    return chosen if chosen is not None else GRACE_AFTER_OWN_FAILURE if own else GRACE_SECONDS


def start(draft: Draft, run: TPURun) -> None:
    status, system = draft.status_of(run), draft.system.metadata
    # A crash between the two writes leaves the run counting an attempt that never began.
    counted = status.phase is RunPhase.RUNNING and status.system_uid == system.uid
    attempt = status.attempt if counted else status.attempt + 1
    workers = [worker for entry in draft.slices for worker in entry.workers or ()]
    first = next((worker for worker in workers if worker.process_index == 0), workers[0])
    remark = Remark("Running", f"Attempt {attempt} is running on {system.name}.")
    changes = {
        "start_time": status.start_time or draft.now,
        "system_uid": system.uid,
        "output_pod": first.pod,
    }
    queue.write(draft, run, RunPhase.RUNNING, remark, attempt=attempt, **changes)
    # Written even if unchanged: its precondition proves that the run was not read from a stale cache.
    draft.run_writes.setdefault(run.metadata.uid, RunWrite(run, run.status))
    draft.events.append(Event(run, "Started", remark.message))
    active = ActiveRun(
        name=run.metadata.name,
        uid=run.metadata.uid,
        attempt=attempt,
        grace_period_seconds=run.spec.grace_period_seconds,
    )
    draft.set(active_run=active, idle_since=None)


def has_succeeded(crew: Sequence[WorkerState]) -> bool:
    return all(m.report and m.report.attempt and m.report.attempt.succeeded for m in crew)


def cause_to_stop(draft: Draft, crew: Sequence[WorkerState]) -> StopCause | None:
    run = active_run(draft)
    if run is None or queue.is_cancelled(run):
        return StopCause.CANCELLED
    if queue.is_overdue(draft, run):
        return StopCause.RUN_TIMED_OUT
    # Many programs print only on process 0, so one quiet worker means nothing.
    attempts = [member.report.attempt if member.report else None for member in crew]
    if all(attempt and (attempt.quiet or attempt.succeeded) for attempt in attempts):
        return StopCause.STALLED
    return None


def pass_on_news(draft: Draft, crew: Sequence[WorkerState], verdict: Verdict | None) -> None:
    """A failure is shown at once, while the other workers are still stopping."""
    run = active_run(draft)
    if run is None:
        return
    status = draft.status_of(run)
    remark, failure = Remark(status.reason or "", status.message or ""), status.failure
    if verdict and verdict.evidence is not Evidence.VICTIM:
        failure = _failure_of(verdict, status.attempt)
        remark = Remark("Stopping", f"{failure.message} Stopping the rest.")
    attempts = (member.report.attempt for member in crew if member.report)
    warning = next((as_text(a.warning, MESSAGE_LIMIT) for a in attempts if a and a.warning), status.warning)
    if warning and not status.warning:
        draft.events.append(Event(run, "VariableIgnored", warning, warning=True))
    queue.write(draft, run, RunPhase.RUNNING, remark, failure=failure, warning=warning)


def finish(draft: Draft, crew: Sequence[WorkerState], cause: StopCause, verdict: Verdict | None) -> None:
    pass_on_news(draft, crew, None)
    if run := active_run(draft):
        _record_outcome(draft, run, crew, cause, verdict)
    draft.set(active_run=None)


def _record_outcome(
    draft: Draft, run: TPURun, crew: Sequence[WorkerState], cause: StopCause, verdict: Verdict | None
) -> None:
    attempt = draft.status_of(run).attempt
    if cause is StopCause.FINISHED:
        queue.write(
            draft, run, RunPhase.SUCCEEDED, Remark("Succeeded", "Every worker exited 0."), exit_code=0
        )
    elif queue.is_cancelled(run):
        queue.write(draft, run, RunPhase.CANCELLED, Remark("Cancelled", "The run was cancelled."))
    elif cause is StopCause.CANCELLED:
        _interrupt(
            draft, run, RunFailure(reason="Cancelled", message="A cancel was withdrawn.", attempt=attempt)
        )
    elif cause is StopCause.RUN_TIMED_OUT:
        queue.time_out(draft, run)
    elif verdict and not is_programs_own(draft, verdict):
        _interrupt(draft, run, _failure_of(verdict, attempt))
    elif cause is StopCause.STALLED:
        failure = RunFailure(
            reason="Stalled",
            message=f"No worker printed anything for {run.spec.stall_timeout_seconds} s.",
            attempt=attempt,
            stacks=stacks.grouped(crew, [member.report.stack if member.report else None for member in crew]),
        )
        _fail(draft, run, failure)
    elif verdict and cause is StopCause.FAULT:
        _fail(draft, run, _failure_of(verdict, attempt))
    else:
        reason = "SystemShutDown" if cause is StopCause.STAND_DOWN else "SystemRestarted"
        _interrupt(
            draft, run, RunFailure(reason=reason, message="The system stopped the run.", attempt=attempt)
        )


def _fail(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    restarts, codes = draft.status_of(run).restarts, run.spec.restart_on_exit_codes
    again = restarts < run.spec.max_restarts and (not codes or failure.exit_code in codes)
    _end_attempt(draft, run, failure, {"restarts": restarts + 1} if again else None)


def _interrupt(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    """Whatever the exit code: real trainers save on SIGTERM and exit 0."""
    count = draft.status_of(run).interruptions
    _end_attempt(
        draft, run, failure, {"interruptions": count + 1} if count < run.spec.max_interruptions else None
    )


def _end_attempt(draft: Draft, run: TPURun, failure: RunFailure, spent: dict[str, int] | None) -> None:
    remark = Remark(failure.reason, failure.message)
    if spent is None:
        queue.write(draft, run, RunPhase.FAILED, remark, failure=failure, exit_code=failure.exit_code)
        return
    queue.write(draft, run, RunPhase.QUEUED, remark, failure=failure, **spent)
    reason = "Restarting" if "restarts" in spent else "Interrupted"
    draft.events.append(Event(run, reason, f"{failure.message} The run will start again.", warning=True))


def _failure_of(verdict: Verdict, attempt: int) -> RunFailure:
    fault = verdict.fault
    culprit = verdict.culprits[0].culprit.model_dump() if verdict.culprits else {}
    return RunFailure(
        reason=verdict.reason.value,
        message=as_text(verdict.message, OUTPUT_LIMIT),
        attempt=attempt,
        exit_code=fault.exit_code % 256 if fault and fault.exit_code is not None else None,
        signal=as_text(fault.signal, 16) if fault and fault.signal else None,
        output=as_text(fault.output, OUTPUT_LIMIT) or None if fault else None,
        **culprit,
    )
