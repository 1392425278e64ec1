"""The runs that are not running: their order, why they wait, and their end."""

from collections.abc import Iterable
from typing import Any

from tpusystem.api.run import RunFailure, RunPhase, TPURun
from tpusystem.api.validation import check_run
from tpusystem.model.errors import InvalidSpec
from tpusystem_operator.decisions.draft import Draft, RunsDraft
from tpusystem_operator.decisions.snapshot import Event, RunWrite
from tpusystem_operator.decisions.status.conditions import Judgement, restate
from tpusystem_operator.facts import Remark

# A burst of new runs must not hold back the system's own status.
_WRITES_A_PASS = 20


def write(draft: RunsDraft, run: TPURun, phase: RunPhase, remark: Remark, **changes: Any) -> None:
    old = draft.status_of(run)
    finished = phase not in (RunPhase.QUEUED, RunPhase.RUNNING)
    unsuccessful = finished and phase is not RunPhase.SUCCEEDED
    judgements: dict[str, Judgement] = {
        "Complete": (phase is RunPhase.SUCCEEDED, remark),
        "Failed": (unsuccessful, remark),
        "Reconciling": (not finished, remark),
        "Stalled": (unsuccessful, remark),
    }
    judgements = {
        kind: (holds, remark if holds else Remark(remark.reason)) for kind, (holds, _) in judgements.items()
    }
    generation = run.metadata.generation
    status = old.model_copy(
        update={
            "observed_generation": generation,
            "conditions": restate(run.status, judgements, generation, draft.now),
            "phase": phase,
            "reason": remark.reason,
            "message": remark.message,
            "queued_time": old.queued_time or round(draft.now + len(draft.run_writes) / 1000, 3),
            "completion_time": (old.completion_time or draft.now) if finished else None,
            **changes,
        }
    )
    if status != run.status or run.metadata.uid in draft.run_writes:
        draft.run_writes[run.metadata.uid] = RunWrite(run, status)
    if finished and not old.finished:
        draft.events.append(Event(run, phase.value, remark.message, warning=phase is RunPhase.FAILED))


def in_order(draft: RunsDraft, runs: Iterable[TPURun]) -> list[TPURun]:
    def age(run: TPURun) -> tuple[float, float, int, str]:
        # Until its status is first written, a run still has the version that it was created with.
        version = run.metadata.resource_version
        return run.metadata.creation_timestamp, run.status.queued_time or float("inf"), len(version), version

    return sorted((run for run in runs if not draft.status_of(run).finished), key=age)


def is_cancelled(run: TPURun) -> bool:
    return run.spec.cancel or run.metadata.deletion_timestamp is not None


def is_overdue(draft: RunsDraft, run: TPURun) -> bool:
    start, seconds = draft.status_of(run).start_time, run.spec.timeout_seconds
    return start is not None and seconds is not None and draft.due(start + seconds)


def time_out(draft: RunsDraft, run: TPURun) -> None:
    remark = Remark("TimedOut", f"The run did not finish within {run.spec.timeout_seconds} s.")
    failure = RunFailure(reason=remark.reason, message=remark.message, attempt=draft.status_of(run).attempt)
    write(draft, run, RunPhase.FAILED, remark, failure=failure)


def next_run(draft: Draft) -> TPURun | None:
    active = draft.status.active_run
    waiting = in_order(draft, draft.snapshot.runs)
    return next((run for run in waiting if not active or run.metadata.uid != active.uid), None)


def expire_runs(draft: RunsDraft, runs: Iterable[TPURun], active_uid: str | None) -> None:
    """Ends the waiting runs that will never start, and deletes those whose time is up."""
    for run in runs:
        status, ttl = run.status, run.spec.ttl_seconds_after_finished
        if status.finished:
            if status.observed_generation != run.metadata.generation and status.phase:
                write(draft, run, status.phase, Remark(status.reason or "", status.message or ""))
            elif ttl is not None and draft.due((status.completion_time or 0) + ttl):
                draft.expired_runs.append(run.metadata)
        elif run.metadata.uid == active_uid:
            continue
        elif is_cancelled(run):
            write(
                draft, run, RunPhase.CANCELLED, Remark("Cancelled", "The run was cancelled while it waited.")
            )
        elif is_overdue(draft, run):
            time_out(draft, run)
        elif status.phase is None:
            _refuse_if_invalid(draft, run)


def explain_waiting(draft: RunsDraft, waiting: Iterable[TPURun], why: Remark) -> None:
    for run in waiting:
        if len(draft.run_writes) >= _WRITES_A_PASS:
            draft.due(draft.now + 0.001)
            return
        write(draft, run, RunPhase.QUEUED, why)
        why = Remark("Behind", f"Earlier runs on {run.spec.system} come first.")


def _refuse_if_invalid(draft: RunsDraft, run: TPURun) -> None:
    try:
        check_run(run.spec)
    except InvalidSpec as error:
        failure = RunFailure(reason="InvalidSpec", message=str(error), attempt=0)
        write(draft, run, RunPhase.FAILED, Remark(failure.reason, failure.message), failure=failure)
