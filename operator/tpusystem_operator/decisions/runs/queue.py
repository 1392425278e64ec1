"""The runs that are not running: which is next, and which will never start."""

from tpusystem.api.run import RunFailure, RunPhase, TPURun
from tpusystem.api.system_status import ActiveRun
from tpusystem.api.validation import check_run
from tpusystem.model.errors import InvalidSpec
from tpusystem_operator.decisions import deadlines
from tpusystem_operator.decisions.draft import Draft, RunsDraft
from tpusystem_operator.decisions.runs.run_status import write
from tpusystem_operator.reasons import Remark, RunReason, stored_reason


def waiting_runs(draft: RunsDraft, active: ActiveRun | None) -> list[TPURun]:
    uid = active.uid if active else None
    return [
        run for run in draft.runs_in_order if run.metadata.uid != uid and not draft.status_of(run).finished
    ]


def next_run(draft: Draft) -> TPURun | None:
    """A run whose status cannot be written could not count its attempt, and is passed over."""
    waiting = waiting_runs(draft, draft.status.active_run)
    return next((run for run in waiting if run.metadata.uid not in draft.unwritable_runs), None)


def is_cancelled(run: TPURun) -> bool:
    return run.spec.cancel or run.metadata.deletion_timestamp is not None


def is_overdue(draft: RunsDraft, run: TPURun) -> bool:
    start, seconds = draft.status_of(run).start_time, run.spec.timeout_seconds
    return (
        start is not None
        and seconds is not None
        and draft.deadlines.passed(deadlines.RUN_TIMEOUT, start, seconds)
    )


def time_out(draft: RunsDraft, run: TPURun) -> None:
    _fail(
        draft,
        run,
        Remark(RunReason.TIMED_OUT, f"The run did not finish within {run.spec.timeout_seconds} s."),
    )


def expire_runs(draft: RunsDraft, active: ActiveRun | None) -> None:
    """Ends the waiting runs that will never start, and deletes those whose time is up."""
    for run in draft.runs.values():
        status, ttl = run.status, run.spec.ttl_seconds_after_finished
        if not (status.phase and status.finished):
            continue
        if status.observed_generation != run.metadata.generation:
            write(draft, run, status.phase, Remark(stored_reason(status.reason), status.message or ""))
        elif ttl is not None and draft.deadlines.passed(
            deadlines.RUN_EXPIRY, status.completion_time or 0, ttl
        ):
            draft.expired_runs.append(run.metadata)
    for run in waiting_runs(draft, active):
        if is_cancelled(run):
            write(
                draft,
                run,
                RunPhase.CANCELLED,
                Remark(RunReason.CANCELLED, "The run was cancelled while it waited."),
            )
        elif is_overdue(draft, run):
            time_out(draft, run)
        elif run.status.phase is None:
            _refuse_if_invalid(draft, run)


def _refuse_if_invalid(draft: RunsDraft, run: TPURun) -> None:
    try:
        check_run(run.spec)
    except InvalidSpec as error:
        _fail(draft, run, Remark(RunReason.INVALID_SPEC, str(error)))


def _fail(draft: RunsDraft, run: TPURun, remark: Remark) -> None:
    attempt = draft.status_of(run).attempt
    failure = RunFailure(reason=remark.reason.value, message=remark.message, attempt=attempt)
    write(draft, run, RunPhase.FAILED, remark, failure=failure)
