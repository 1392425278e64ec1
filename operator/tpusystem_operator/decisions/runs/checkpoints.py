"""Keeps `status.checkpoint`, and the seconds for which checkpoints have blocked the attempt."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.watching import Checkpoint, StoredCheckpoint
from tpusystem.model.training import UNKNOWN_STEP, SavedCheckpoint, Training
from tpusystem_operator.decisions.diagnosis import progress
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState


def seen_by(workers: Sequence[WorkerState]) -> list[Training]:
    """Orbax tells only its primary host of a save, so every worker's report counts."""
    return [worker.report.training for worker in workers if worker.report and worker.report.training]


def latest_of(trainings: Sequence[Training]) -> SavedCheckpoint | None:
    saved = (one.checkpoint for one in trainings if one.checkpoint)
    return max(saved, key=lambda one: (one.launch, one.step, not one.in_memory), default=None)


def have_news(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> bool:
    """Whether a checkpoint should be written down now, before the only host that knows of it can be lost."""
    status, latest = draft.status_of(run), latest_of(seen_by(workers))
    shown = status.checkpoint if status.checkpoint and status.checkpoint.attempt == status.attempt else None
    if latest is None or (shown and (latest.in_memory or not _is_later(latest, shown))):
        return False
    written = progress.accounting_of(status, draft.now).written
    return shown is None or draft.deadlines.passed(deadlines.CHECKPOINT_NEWS, written or 0)


def note_latest(draft: Draft, run: TPURun, workers: Sequence[WorkerState], now: float) -> None:
    status, trainings = draft.status_of(run), seen_by(workers)
    shown, latest = status.checkpoint, latest_of(trainings)
    if latest and not (shown and shown.attempt == status.attempt and not _is_later(latest, shown)):
        shown = Checkpoint(
            time=min(latest.completed_at, now),
            launch=latest.launch,
            attempt=status.attempt,
            step=None if latest.step == UNKNOWN_STEP else latest.step,
            in_memory=latest.in_memory or None,
        )
    if shown and shown.in_memory:
        shown = shown.model_copy(update={"in_storage": _last_in_storage(status.checkpoint, trainings, now)})
    accounting = progress.accounting_of(status, now)
    blocked = [round(one.blocked_seconds, 1) for one in trainings if one.can_save or one.checkpoint]
    blocked += [] if accounting.blocked_seconds is None else [accounting.blocked_seconds]
    accounting = accounting.model_copy(update={"blocked_seconds": max(blocked, default=None)})
    amend(draft, run, checkpoint=shown, accounting=accounting)


def _last_in_storage(
    shown: Checkpoint | None, trainings: Sequence[Training], now: float
) -> StoredCheckpoint | None:
    known = None
    if shown:
        known = shown.in_storage if shown.in_memory else StoredCheckpoint(time=shown.time, step=shown.step)
    stored = (one.stored for one in trainings if one.stored)
    if not (last := max(stored, key=lambda one: one.launch, default=None)):
        return known
    step = None if last.step == UNKNOWN_STEP else last.step
    # Each host has its own time for the same save.
    is_known = known and step is not None and known.step == step
    return known if is_known else StoredCheckpoint(time=min(last.completed_at, now), step=step)


def _is_later(latest: SavedCheckpoint, shown: Checkpoint) -> bool:
    step = UNKNOWN_STEP if shown.step is None else shown.step
    return (latest.launch, latest.step, not latest.in_memory) > (shown.launch, step, not shown.in_memory)
