"""The runs that are not running: which is next, and which will never start."""

from tpusystem.api.queue import is_held_back, rank
from tpusystem.api.run import RunFailure, RunPhase, TPURun
from tpusystem.api.system_status import ActiveRun
from tpusystem.api.validation import check_run, check_size
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.reports import NEW_PODS
from tpusystem_operator.decisions.runs import expiry
from tpusystem_operator.decisions.runs.run_status import remark_of, write
from tpusystem_operator.decisions.state import agent_versions, deadlines
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.facts import fields_that_need_a_current_agent
from tpusystem_operator.reasons import Remark, RunReason


def waiting_runs(draft: RunsDraft, active: ActiveRun | None) -> list[TPURun]:
    uid = active.uid if active else None
    return [run for run in draft.runs_in_order if run.metadata.uid != uid and _is_still_here(draft, run)]


def startable_runs(draft: RunsDraft, active: ActiveRun | None) -> list[TPURun]:
    waiting = waiting_runs(draft, active)
    return [run for run in waiting if not is_held_back(run.spec, draft.status_of(run))]


def next_run(draft: Draft, only_if_assigned: bool = False) -> TPURun | None:
    """The first of the system's own runs, or the run that it is offered if that ranks higher."""
    candidates = filter(None, [next_own_run(draft), _offered_run(draft, only_if_assigned)])
    return min(candidates, key=lambda run: rank(run, draft.recent_owners), default=None)


def next_own_run(draft: Draft) -> TPURun | None:
    """A run whose status cannot be written could not count its attempt, and is passed over."""
    waiting = startable_runs(draft, draft.status.active_run)
    writable = (run for run in waiting if run.metadata.uid not in draft.unwritable_runs)
    return next((run for run in writable if run.spec.system or _is_selected_by(draft, run)), None)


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
    fail(
        draft,
        run,
        Remark(RunReason.TIMED_OUT, f"The run did not finish within {run.spec.timeout_seconds} s."),
    )


def expire_runs(draft: RunsDraft, active: ActiveRun | None) -> None:
    """Ends the waiting runs that will never start, and deletes those whose time is up."""
    for run in draft.runs.values():
        status = run.status
        if not (status.phase and status.finished):
            continue
        if status.observed_generation != run.metadata.generation:
            write(draft, run, status.phase, remark_of(status))
        else:
            expiry.expire(draft, run)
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
        elif _has_queued_too_long(draft, run):
            message = f"The run had not started after {run.spec.queue_timeout_seconds} s."
            fail(
                draft,
                run,
                Remark(RunReason.QUEUE_TIMED_OUT, f"{message} {run.status.message or ''}".rstrip()),
            )
        elif run.status.phase is None:
            _refuse_if_invalid(draft, run)


def refuse_what_agents_would_ignore(draft: Draft) -> None:
    """Only new runs. One that is queued already was accepted for these agents by their own release."""
    if not agent_versions.cannot_update(draft):
        return
    for run in waiting_runs(draft, draft.status.active_run):
        if run.status.phase is None and (fields := fields_that_need_a_current_agent(run.spec)):
            message = (
                f"The pods of {run.system} have the agent of an earlier release, which cannot be "
                f"given {listed(fields, 'or')}. {NEW_PODS}"
            )
            fail(draft, run, Remark(RunReason.AGENT_TOO_OLD, message))


def refuse_impossible_sizes(draft: Draft) -> None:
    for run in waiting_runs(draft, draft.status.active_run):
        if run.spec.system and (problem := _problem_with_size(draft, run)):
            fail(draft, run, Remark(RunReason.INVALID_SPEC, problem))


def _problem_with_size(draft: Draft, run: TPURun) -> str | None:
    try:
        check_size(run.spec, draft.spec, draft.system.metadata.labels)
    except InvalidSpec as error:
        return str(error)
    return None


def _is_still_here(draft: RunsDraft, run: TPURun) -> bool:
    status = draft.status_of(run)
    return not status.finished and (status.system is not None or run.status.system is None)


def _offered_run(draft: Draft, only_if_assigned: bool) -> TPURun | None:
    offer = draft.snapshot.run_offer
    if offer is None or (only_if_assigned and not offer.is_assigned) or offer.run.metadata.uid in draft.runs:
        return None
    is_understood = not (fields_that_need_a_current_agent(offer.run.spec) and agent_versions.why_old(draft))
    would_wait_for_slices = not offer.run.spec.min_slices and draft.is_shrunk
    is_suited = is_understood and not would_wait_for_slices and _is_selected_by(draft, offer.run)
    return offer.run if is_suited else None


def _is_selected_by(draft: Draft, run: TPURun) -> bool:
    """A system that cannot record an attempt would keep the run from those that can."""
    selector = run.spec.system_selector
    matches = selector is not None and selector.matches(draft.system.metadata.labels)
    return matches and not (draft.snapshot.was_unwritable or _problem_with_size(draft, run))


def _has_queued_too_long(draft: RunsDraft, run: TPURun) -> bool:
    seconds, since = run.spec.queue_timeout_seconds, run.status.queued_time
    if seconds is None or draft.status_of(run).attempt:
        return False
    if since is None:
        draft.deadlines.look_again_at(draft.now + seconds)
        return False
    return draft.deadlines.passed(deadlines.QUEUE_TIMEOUT, since, seconds)


def _refuse_if_invalid(draft: RunsDraft, run: TPURun) -> None:
    try:
        check_run(run.spec)
    except InvalidSpec as error:
        fail(draft, run, Remark(RunReason.INVALID_SPEC, str(error)))


def fail(draft: RunsDraft, run: TPURun, remark: Remark) -> None:
    attempt = draft.status_of(run).attempt
    failure = RunFailure(reason=remark.reason.value, message=remark.message, attempt=attempt)
    write(draft, run, RunPhase.FAILED, remark, failure=failure)
