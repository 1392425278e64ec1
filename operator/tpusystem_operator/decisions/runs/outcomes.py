"""What came of an attempt, once all of its processes are gone."""

from collections.abc import Sequence

from tpusystem.api.run import RunFailure, RunPhase, Stdin, TPURun
from tpusystem.api.system_status import StopCause
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs import stacks
from tpusystem_operator.decisions.epochs.workers import WorkerState
from tpusystem_operator.decisions.failures.blame import Verdict
from tpusystem_operator.decisions.runs import attempts, queue, reported, results, sessions
from tpusystem_operator.decisions.runs.run_status import write, write_before_the_system
from tpusystem_operator.decisions.snapshot import Event
from tpusystem_operator.decisions.watching import hangs, run_watch
from tpusystem_operator.reasons import EventReason, Remark, RunReason, stored_reason


def finish(draft: Draft, workers: Sequence[WorkerState], cause: StopCause, verdict: Verdict | None) -> None:
    attempts.note_progress(draft, workers, None)
    if run := attempts.active_run(draft):
        ended_at = _ended_unseen_at(draft, run, workers)
        run_watch.write_progress(draft, run, workers, ended_at or draft.now)
        reported.update(draft, run, workers, is_last=True)
        # Whatever we stopped it for, it may have ended by itself before it heard of that.
        _record(
            draft, run, workers, StopCause.FINISHED if attempts.has_succeeded(workers) else cause, verdict
        )
        results.keep_excerpts(draft, run, workers)
        status = draft.status_of(run)
        if status.phase and status.finished and ended_at:
            remark = Remark(stored_reason(status.reason), status.message or "")
            write(draft, run, status.phase, remark, completion_time=ended_at)
        write_before_the_system(draft, run)
    draft.set(active_run=None)


def _record(
    draft: Draft, run: TPURun, workers: Sequence[WorkerState], cause: StopCause, verdict: Verdict | None
) -> None:
    attempt = draft.status_of(run).attempt

    def failure(reason: RunReason, message: str) -> RunFailure:
        return RunFailure(reason=reason.value, message=message, attempt=attempt)

    if cause is StopCause.FINISHED:
        remark = sessions.ending(workers) or Remark(RunReason.SUCCEEDED, "Every worker exited 0.")
        write(draft, run, RunPhase.SUCCEEDED, remark, exit_code=0)
    elif queue.is_cancelled(run):
        write(draft, run, RunPhase.CANCELLED, Remark(RunReason.CANCELLED, "The run was cancelled."))
    elif cause is StopCause.CANCELLED and sessions.wants_restart(draft, run):
        _requeue(draft, run, failure(RunReason.SESSION_RESTARTED, "The session's runtime was restarted."))
    elif cause is StopCause.CANCELLED:
        _interrupt(draft, run, failure(RunReason.CANCELLED, "A cancel was withdrawn."))
    elif cause is StopCause.MAKE_WAY and draft.launch.stopping and draft.launch.stopping.grows:
        _requeue(draft, run, failure(RunReason.GROWING, "It stopped to take in slices that had returned."))
    elif cause is StopCause.MAKE_WAY:
        _requeue(draft, run, failure(RunReason.YIELDED, "It gave way to a run with a higher priority."))
    elif cause is StopCause.RUN_TIMED_OUT:
        queue.time_out(draft, run)
    elif verdict and not attempts.is_programs_own(draft, verdict):
        _interrupt(draft, run, attempts.failure_of(verdict, attempt))
    elif cause is StopCause.STALLED:
        stalled = failure(
            RunReason.STALLED, f"No worker printed anything for {run.spec.stall_timeout_seconds} s."
        )
        where = stacks.grouped(
            workers, [worker.report.stack if worker.report else None for worker in workers]
        )
        stalled = hangs.with_culprit(stalled, workers, run.spec.stall_timeout_seconds or 0)
        _fail(draft, run, stalled.model_copy(update={"stacks": where}))
    elif verdict:
        _fail(draft, run, attempts.failure_of(verdict, attempt))
    else:
        reason = RunReason.SYSTEM_SHUT_DOWN if cause is StopCause.STAND_DOWN else RunReason.SYSTEM_RESTARTED
        _interrupt(draft, run, failure(reason, "The system stopped the run."))


def _ended_unseen_at(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> float | None:
    """When it ended, if that was before this operator listened. Otherwise our own clock is the better one."""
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
    """Whatever the exit code: real trainers save on SIGTERM and exit 0."""
    count = draft.status_of(run).interruptions
    if _can_repeat(run) and count < run.spec.max_interruptions:
        write(draft, run, RunPhase.QUEUED, _remark(failure), failure=failure, interruptions=count + 1)
        _announce_restart(draft, run, EventReason.INTERRUPTED, failure)
    else:
        _give_up(draft, run, failure)


def _requeue(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    """It spends nothing. The failure is what tells a later pass that this attempt has its outcome."""
    write(draft, run, RunPhase.QUEUED, _remark(failure), failure=failure)


def _can_repeat(run: TPURun) -> bool:
    """What was piped in has been read, and a program that found no input might well succeed."""
    return run.spec.stdin is not Stdin.PIPE


def _give_up(draft: Draft, run: TPURun, failure: RunFailure) -> None:
    write(draft, run, RunPhase.FAILED, _remark(failure), failure=failure, exit_code=failure.exit_code)


def _announce_restart(draft: Draft, run: TPURun, reason: EventReason, failure: RunFailure) -> None:
    draft.events.append(Event(run, reason, f"{failure.message} The run will start again.", warning=True))


def _remark(failure: RunFailure) -> Remark:
    return Remark(stored_reason(failure.reason), failure.message)
