"""Records the outcome of an attempt, once all of its processes are gone."""

from collections.abc import Sequence

from tpusystem.api.run import RunFailure, RunPhase, Stdin, TPURun
from tpusystem.api.system_status import StopCause
from tpusystem.model.reports import Reason, Report
from tpusystem_operator.decisions.diagnosis import hangs
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.diagnosis.stack_groups import group_stacks
from tpusystem_operator.decisions.runs import (
    attempts,
    files,
    findings,
    monitoring,
    queue,
    repeats,
    reported,
    sessions,
    warnings,
)
from tpusystem_operator.decisions.runs.run_status import amend, remark_of, write, write_before_the_system
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason, Remark, RunReason, stored_reason

_KILLED = " It was killed when its grace period ended, and may not have saved."


def finish(
    draft: Draft, workers: Sequence[WorkerState], cause: StopCause, verdict: Verdict | None, may_move: bool
) -> None:
    """`may_move` says that the next attempt may get other nodes than those which were blamed."""
    attempts.note_progress(draft, workers, None)
    if run := draft.active_run:
        ended_at = _ended_unseen_at(draft, run, workers)
        findings.update(draft, run, workers, is_last=True)
        findings.explain_failure(draft, run, verdict)
        monitoring.write_progress(draft, run, workers, ended_at or draft.now, is_last=True)
        reported.update(draft, run, workers, is_last=True)
        # Whatever we stopped the run for, it may have succeeded before the order arrived.
        cause = StopCause.FINISHED if attempts.has_succeeded(workers) else cause
        _record(draft, run, workers, cause, verdict, may_move)
        files.keep_excerpts(draft, run, workers)
        status = draft.status_of(run)
        if status.phase and status.finished and ended_at:
            write(draft, run, status.phase, remark_of(status), completion_time=ended_at)
        write_before_the_system(draft, run)
    draft.set(active_run=None)


def _record(
    draft: Draft,
    run: TPURun,
    workers: Sequence[WorkerState],
    cause: StopCause,
    verdict: Verdict | None,
    may_move: bool,
) -> None:
    attempt = draft.status_of(run).attempt
    killed = _KILLED if warnings.was_cut_short(workers) else ""

    def failure(reason: RunReason, message: str) -> RunFailure:
        return RunFailure(reason=reason.value, message=message, attempt=attempt)

    fatal = findings.fatal(run, draft.status_of(run))
    if fatal and not queue.is_cancelled(run):
        _give_up(draft, run, findings.failure_of(fatal, attempt))
    elif cause is StopCause.FINISHED:
        remark = sessions.ending(workers) or Remark(RunReason.SUCCEEDED, "Every worker exited 0.")
        write(draft, run, RunPhase.SUCCEEDED, remark, exit_code=0)
    elif queue.is_cancelled(run):
        write(draft, run, RunPhase.CANCELLED, Remark(RunReason.CANCELLED, f"The run was cancelled.{killed}"))
    elif cause is StopCause.CANCELLED and sessions.wants_restart(draft, run):
        _requeue(draft, run, failure(RunReason.SESSION_RESTARTED, "The session's runtime was restarted."))
    elif cause is StopCause.CANCELLED:
        _interrupt(draft, run, failure(RunReason.CANCELLED, "A cancel was withdrawn."))
    elif cause is StopCause.MAKE_WAY:
        if draft.stopping and draft.stopping.grows:
            stopped = failure(RunReason.GROWING, f"It stopped to take in slices that had returned.{killed}")
        else:
            stopped = failure(RunReason.YIELDED, f"It gave way to a run with a higher priority.{killed}")
        if killed:
            repeats.remember(draft, run, workers, stopped, None)
        else:
            amend(draft, run, failure_signature=None)
        _requeue(draft, run, stopped)
    elif cause is StopCause.RUN_TIMED_OUT:
        queue.time_out(draft, run)
    else:
        _record_failure(draft, run, workers, cause, verdict, may_move)


def _record_failure(
    draft: Draft,
    run: TPURun,
    workers: Sequence[WorkerState],
    cause: StopCause,
    verdict: Verdict | None,
    may_move: bool,
) -> None:
    status = draft.status_of(run)
    is_stalled = cause is StopCause.STALLED and (not verdict or attempts.is_programs_own(draft, verdict))
    is_own = is_stalled or (verdict is not None and attempts.is_programs_own(draft, verdict))
    if is_stalled:
        failure = _stall(run, workers, status.attempt)
    elif verdict:
        failure = attempts.failure_of(verdict, status.attempt, workers)
    else:
        reason = RunReason.SYSTEM_SHUT_DOWN if cause is StopCause.STAND_DOWN else RunReason.SYSTEM_RESTARTED
        failure = RunFailure(
            reason=reason.value, message="The system stopped the run.", attempt=status.attempt
        )

    signature = None if is_stalled else repeats.signature_of(run, workers, verdict, is_own)
    # A broken chip can also fail at the same launch each time, so other nodes are worth another attempt.
    is_repeat = repeats.is_repeat(status, signature) and not may_move
    repeats.remember(draft, run, workers, failure, signature)
    is_done = failure.reason == Reason.NEVER_EXITED or (is_stalled and attempts.has_done_its_work(workers))
    if is_repeat or is_done:
        _give_up(draft, run, failure, is_repeat)
    elif is_own:
        _fail(draft, run, failure)
    else:
        _interrupt(draft, run, failure)


def _stall(run: TPURun, workers: Sequence[WorkerState], attempt: int) -> RunFailure:
    seconds = run.spec.stall_timeout_seconds or 0
    message = f"No worker printed anything for {seconds} s."
    where = group_stacks(
        workers, [_last_stack(worker.report) if worker.report else None for worker in workers]
    )
    stalled = RunFailure(reason=RunReason.STALLED.value, message=message, attempt=attempt, stacks=where)
    return hangs.with_culprit(stalled, workers, seconds)


def _last_stack(report: Report) -> str:
    """A program can be aborted by its coordinator's stop before it has answered for its stacks."""
    return report.stack or (report.record.stack if report.record else "")


def _ended_unseen_at(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> float | None:
    """When the attempt ended, if the operator was away then. Otherwise our own clock is more reliable."""
    times = [worker.report.ended_at if worker.report else None for worker in workers]
    latest = max(filter(None, times)) if all(times) else 0
    started = draft.status_of(run).start_time or draft.now
    return round(latest, 3) if started <= latest < draft.snapshot.listening_since else None


def _fail(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    restarts, codes = draft.status_of(run).restarts, run.spec.restart_on_exit_codes
    is_wanted = not codes or failure.exit_code in codes
    # A session restarts by default, which is no help to one whose requirements cannot be installed.
    is_hopeless = run.spec.session is not None and failure.reason == Reason.START_FAILED
    if _can_repeat(run) and restarts < run.spec.max_restarts and is_wanted and not is_hopeless:
        write(draft, run, RunPhase.QUEUED, _remark(failure), failure=failure, restarts=restarts + 1)
        _announce_restart(draft, run, EventReason.RESTARTING, failure)
    else:
        _give_up(draft, run, failure)


def _interrupt(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    """An interruption counts whatever the exit code was, because trainers save on SIGTERM and exit 0."""
    count = draft.status_of(run).interruptions
    if _can_repeat(run) and count < run.spec.max_interruptions:
        write(draft, run, RunPhase.QUEUED, _remark(failure), failure=failure, interruptions=count + 1)
        _announce_restart(draft, run, EventReason.INTERRUPTED, failure)
    else:
        _give_up(draft, run, failure)


def _requeue(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    """Uses up no restart. The failure tells a later pass that this attempt has its outcome."""
    write(draft, run, RunPhase.QUEUED, _remark(failure), failure=failure)


def _can_repeat(run: TPURun) -> bool:
    """Piped input cannot be read twice, and a program that found no input might wrongly succeed."""
    return run.spec.stdin is not Stdin.PIPE


def _give_up(draft: Draft, run: TPURun, failure: RunFailure, is_repeat: bool = False) -> None:
    failure = repeats.with_its_history(failure, draft.status_of(run).first_failure, is_repeat)
    write(draft, run, RunPhase.FAILED, _remark(failure), failure=failure, exit_code=failure.exit_code)


def _announce_restart(draft: Draft, run: TPURun, reason: EventReason, failure: RunFailure) -> None:
    draft.add_run_event(run, reason, f"{failure.message} The run will start again.", warning=True)


def _remark(failure: RunFailure) -> Remark:
    return Remark(stored_reason(failure.reason), failure.message)
