"""Writes a run's phase, with the conditions and the event that go with it."""

from typing import Unpack

from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.api.watching import Accounting, RunTime
from tpusystem_operator.decisions.state.changes import RunChanges
from tpusystem_operator.decisions.state.conditions import ConditionState, build_conditions
from tpusystem_operator.decisions.state.decision import RunWrite
from tpusystem_operator.decisions.state.draft import RunsDraft
from tpusystem_operator.reasons import AnyReason, EventReason, Remark, RunReason, stored_reason

_ENDINGS: dict[RunPhase, AnyReason] = {
    RunPhase.SUCCEEDED: RunReason.SUCCEEDED,
    RunPhase.CANCELLED: RunReason.CANCELLED,
    RunPhase.FAILED: EventReason.FAILED,
}


def remark_of(status: RunStatus) -> Remark:
    return Remark(stored_reason(status.reason), status.message or "")


def write(
    draft: RunsDraft, run: TPURun, phase: RunPhase, remark: Remark, **changes: Unpack[RunChanges]
) -> None:
    old, generation = draft.status_of(run), run.metadata.generation
    finished = phase in _ENDINGS
    unsuccessful = finished and phase is not RunPhase.SUCCEEDED
    holding = {
        "Complete": phase is RunPhase.SUCCEEDED,
        "Failed": unsuccessful,
        "Reconciling": not finished,
        "Stalled": unsuccessful,
    }
    states: dict[str, ConditionState] = {
        kind: (holds, remark if holds else Remark(remark.reason)) for kind, holds in holding.items()
    }
    ended_at = changes.pop("completion_time", None) or old.completion_time or draft.now
    status = old.model_copy(
        update={
            "observed_generation": generation,
            "conditions": build_conditions(run.status, states, generation, draft.now),
            "phase": phase,
            "reason": remark.reason.value,
            "message": remark.message,
            "queued_time": old.queued_time or round(draft.now + len(draft.run_writes) / 1000, 3),
            "completion_time": ended_at if finished else None,
            **_on_entering(phase, run, old, draft.now),
            **_closed_history(phase, old, changes.get("failure", old.failure), draft.now),
            **_closed_service(phase, old),
            **changes,
        }
    )
    _store(draft, run, status)
    if finished and not old.finished:
        draft.add_run_event(run, _ENDINGS[phase], remark.message, warning=phase is RunPhase.FAILED)


def amend(draft: RunsDraft, run: TPURun, **changes: Unpack[RunChanges]) -> None:
    """Changes fields of a run's status, and leaves its phase and conditions as they are."""
    _store(draft, run, draft.status_of(run).model_copy(update=changes))


def write_before_the_system(draft: RunsDraft, run: TPURun) -> None:
    """Writes even if nothing has changed: the precondition proves that the cached run was not stale."""
    draft.run_writes[run.metadata.uid] = RunWrite(run, draft.status_of(run), essential=True)


def _store(draft: RunsDraft, run: TPURun, status: RunStatus) -> None:
    earlier = draft.run_writes.get(run.metadata.uid)
    if status != run.status or earlier:
        essential = earlier is not None and earlier.essential
        draft.run_writes[run.metadata.uid] = RunWrite(run, status, essential)


def _closed_history(phase: RunPhase, old: RunStatus, failure: RunFailure | None, now: float) -> RunChanges:
    if phase is RunPhase.RUNNING or not old.history or old.history[-1].end is not None:
        return {}
    cause = (
        {"failure": failure.reason, "culprit": failure.node}
        if failure and failure.attempt == old.attempt
        else {}
    )
    return {"history": (*old.history[:-1], old.history[-1].model_copy(update={"end": now, **cause}))}


def _closed_service(phase: RunPhase, old: RunStatus) -> RunChanges:
    if phase is RunPhase.RUNNING or not old.serving:
        return {}
    return {"serving": old.serving.model_copy(update={"ready": False})}


def _on_entering(phase: RunPhase, run: TPURun, old: RunStatus, now: float) -> RunChanges:
    """Closes the account of a wait or an attempt, and opens the next."""
    was_waiting = old.phase in (None, RunPhase.QUEUED)
    if phase is old.phase or old.finished or (was_waiting and phase is RunPhase.QUEUED):
        return {}
    time = old.time or RunTime()
    if was_waiting and old.accounting:
        has_yielded = old.failure is not None and old.failure.reason == RunReason.YIELDED.value
        kind = "queued" if has_yielded else "lost"
        waited = max(round(now - old.accounting.since), 0)
        time = time.model_copy(update={kind: getattr(time, kind) + waited})
    elif was_waiting and not old.attempt:
        time = RunTime(queued=max(int(now - (run.metadata.creation_timestamp or now)), 0))
    work = old.accounting and (old.accounting.work or old.accounting.work_before)
    accounting = None if phase in _ENDINGS else Accounting(since=now, before=time, work_before=work)
    progress = None if phase is RunPhase.RUNNING else old.progress
    return {"time": time, "accounting": accounting, "progress": progress, "diagnosis": None, "paused": None}
