"""Handles runs whose status the API server refuses, so that they block nothing and lose no result.

A result that cannot go into its run goes into the system's status, and from there into the run once it can.
"""

from tpusystem.api.run import RunFailure, RunPhase, TPURun
from tpusystem.api.system_status import UnwrittenResult
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.runs.run_status import write
from tpusystem_operator.decisions.state.decision import RunWrite
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.reasons import Remark, stored_reason

_MOST_RESULTS = 32


def apply_results(draft: Draft) -> None:
    owed = []
    for result in draft.status.unwritten_results or ():
        run = draft.runs.get(result.uid)
        if run and run.status.phase is RunPhase.RUNNING and run.status.attempt == result.attempt:
            owed.append(result)
            _apply(draft, run, result)
    draft.set(unwritten_results=tuple(owed) or None)


def keep_results(draft: Draft) -> None:
    """Also keeps a write for each unwritable run, by which the reconciler learns that it is writable."""
    results = list(draft.status.unwritten_results or ())
    for run in filter(None, map(draft.runs.get, draft.unwritable_runs)):
        uid, status = run.metadata.uid, draft.status_of(run)
        is_result = (
            uid in draft.run_writes
            and draft.run_writes[uid].essential
            and status.phase is not RunPhase.RUNNING
        )
        draft.run_writes[uid] = RunWrite(run, status)
        if is_result and status.phase:
            # In the queue again, a run's own reason is already about its wait.
            cause = status.failure if status.failure and status.phase is RunPhase.QUEUED else status
            result = UnwrittenResult(
                uid=uid,
                attempt=status.attempt,
                phase=status.phase,
                reason=cause.reason or "",
                message=(cause.message or "")[:MESSAGE_LIMIT],
                restarts=status.restarts,
                interruptions=status.interruptions,
                exit_code=status.exit_code,
                time=status.completion_time or draft.now,
            )
            results.append(result)
    draft.set(unwritten_results=tuple(results[-_MOST_RESULTS:]) or None)


def _apply(draft: Draft, run: TPURun, result: UnwrittenResult) -> None:
    failure = run.status.failure
    if result.phase in (RunPhase.FAILED, RunPhase.QUEUED) and not (
        failure and failure.attempt == result.attempt
    ):
        failure = RunFailure(
            reason=result.reason, message=result.message, attempt=result.attempt, exit_code=result.exit_code
        )
    write(
        draft,
        run,
        result.phase,
        Remark(stored_reason(result.reason), result.message),
        failure=failure,
        restarts=result.restarts,
        interruptions=result.interruptions,
        exit_code=result.exit_code,
        completion_time=result.time,
    )
