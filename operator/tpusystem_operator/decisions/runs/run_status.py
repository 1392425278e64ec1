"""Writes a run's phase, with the conditions and the event that go with it."""

from typing import Unpack

from tpusystem.api.run import RunPhase, TPURun
from tpusystem_operator.decisions.changes import RunChanges
from tpusystem_operator.decisions.draft import RunsDraft
from tpusystem_operator.decisions.snapshot import Event, RunWrite
from tpusystem_operator.decisions.status.conditions import Judgement, restate
from tpusystem_operator.reasons import AnyReason, EventReason, Remark, RunReason

_ENDINGS: dict[RunPhase, AnyReason] = {
    RunPhase.SUCCEEDED: RunReason.SUCCEEDED,
    RunPhase.CANCELLED: RunReason.CANCELLED,
    RunPhase.FAILED: EventReason.FAILED,
}


def write(
    draft: RunsDraft, run: TPURun, phase: RunPhase, remark: Remark, **changes: Unpack[RunChanges]
) -> None:
    old, uid, generation = draft.status_of(run), run.metadata.uid, run.metadata.generation
    finished = phase in _ENDINGS
    unsuccessful = finished and phase is not RunPhase.SUCCEEDED
    holding = {
        "Complete": phase is RunPhase.SUCCEEDED,
        "Failed": unsuccessful,
        "Reconciling": not finished,
        "Stalled": unsuccessful,
    }
    judgements: dict[str, Judgement] = {
        kind: (holds, remark if holds else Remark(remark.reason)) for kind, holds in holding.items()
    }
    ended_at = changes.pop("completion_time", None) or old.completion_time or draft.now
    status = old.model_copy(
        update={
            "observed_generation": generation,
            "conditions": restate(run.status, judgements, generation, draft.now),
            "phase": phase,
            "reason": remark.reason.value,
            "message": remark.message,
            "queued_time": old.queued_time or round(draft.now + len(draft.run_writes) / 1000, 3),
            "completion_time": ended_at if finished else None,
            **changes,
        }
    )
    earlier = draft.run_writes.get(uid)
    if status != run.status or earlier:
        draft.run_writes[uid] = RunWrite(run, status, essential=earlier is not None and earlier.essential)
    if finished and not old.finished:
        draft.events.append(Event(run, _ENDINGS[phase], remark.message, warning=phase is RunPhase.FAILED))


def write_before_the_system(draft: RunsDraft, run: TPURun) -> None:
    """Even if nothing has changed: the precondition proves that the run was not read from a stale cache."""
    draft.run_writes[run.metadata.uid] = RunWrite(run, draft.status_of(run), essential=True)
