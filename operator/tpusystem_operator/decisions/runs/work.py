"""How far a run has come, and from where each attempt went on. What lies between is repeated work.

Places are in seconds of training since the run's beginning. The mean pace turns steps into those.
"""

from collections.abc import Iterator, Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.watching import Work, WorkMark
from tpusystem.model.training import UNKNOWN_STEP, SavedCheckpoint, StepMark, Training
from tpusystem_operator.decisions.diagnosis import progress
from tpusystem_operator.decisions.runs import checkpoints, warnings
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason, Remark

SETTLING_SECONDS = 30
"""A program that has trained for this long is not going to restore anything more."""
LONG_WITHOUT_A_CHECKPOINT = 1800

_SPOT_LABELS = ("cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible")
_FEWEST_LAUNCHES = 10
_NOISE_SECONDS = 2
_STARTED_OVER = "started from nothing"
_ON_SPOT = "The run is on Spot nodes"
_ADVICE = "`tpusystem.checkpoints()` saves and restores in three lines."


def update(draft: Draft, run: TPURun, workers: Sequence[WorkerState], seconds: float, is_last: bool) -> None:
    """`seconds` is the attempt's training so far, by the operator's clock."""
    if run.spec.session or run.spec.serve:
        return
    status, trainings = draft.status_of(run), checkpoints.seen_by(workers)
    accounting = progress.accounting_of(status, draft.now)
    before = progress.work_before(accounting)
    records = [worker.report.record for worker in workers if worker.report and worker.report.record]
    is_training = any(record.launches >= _FEWEST_LAUNCHES for record in records)
    is_settled = bool(accounting.is_settled) or is_last or seconds >= SETTLING_SECONDS
    # An attempt that failed as it started has not shown what it would have restored.
    has_had_its_chance = is_settled and (is_training or any(one.checkpoint for one in trainings))
    resumed_at = _resumed_at(before, trainings, has_had_its_chance)
    resumed_at = accounting.resumed_at if resumed_at is None else round(resumed_at, 2)

    ended = [w.report.training.worked for w in workers if w.report and w.report.training and w.report.ended]
    seconds = min(seconds, max(ended, default=seconds))
    start = before.furthest if resumed_at is None else resumed_at
    saved_otherwise = any(worker.attempt and worker.attempt.saved for worker in workers)
    work = _with_this_attempt(before, accounting.work or before, trainings, start, seconds, saved_otherwise)
    changes = {"work": work, "resumed_at": resumed_at, "is_settled": is_settled or None}
    amend(draft, run, accounting=accounting.model_copy(update=changes))

    unsaved = start + seconds - max(work.checkpoint.seconds if work.checkpoint else 0, resumed_at or 0)
    remarks = [*_on_starting_over(draft, run, before, resumed_at)]
    remarks += _on_spot(draft, run, min(unsaved, start + seconds)) if is_training and not is_last else ()
    warnings.add(draft, run, remarks)


def _resumed_at(before: Work, trainings: Sequence[Training], has_had_its_chance: bool) -> float | None:
    if not before.furthest:
        return 0
    by_checkpoint = _by_checkpoint(before, {step for one in trainings for step in one.restored})
    if (report := next((one.first_report for one in trainings if one.first_report), None)) and (
        before.first_report and before.last_report
    ):
        reached = _place_of(report.step, before.first_report, before.last_report)
        # A restore is the more exact, unless the steps show that the program did not go on from it.
        if by_checkpoint is None or reached < by_checkpoint - _NOISE_SECONDS:
            is_at_the_start = report.step <= before.first_report.step
            return 0 if is_at_the_start else min(max(reached - report.worked, 0), before.furthest)
    if by_checkpoint is None and before.saves_are_seen and has_had_its_chance:
        is_news = any(set(one.restored) - {0, *before.restored_at_first} for one in trainings)
        return None if is_news else 0
    return None if by_checkpoint is None else min(max(by_checkpoint, 0), before.furthest)


def _by_checkpoint(before: Work, restored: set[int]) -> float | None:
    """None if the attempt has read no checkpoint that this run saved."""
    if not (latest := before.checkpoint) or not restored:
        return None
    if latest.step in restored or latest.step == UNKNOWN_STEP:
        return latest.seconds
    if not (own := restored - {*before.restored_at_first, UNKNOWN_STEP}):
        return None
    began_with = max((step for step in before.restored_at_first if 0 < step < latest.step), default=0)
    nearest = min(own, key=lambda step: abs(step - latest.step))
    return _place_of(nearest, WorkMark(step=began_with, seconds=0), latest)


def _place_of(step: int, first: WorkMark, last: WorkMark) -> float:
    if first.step == last.step:
        first = WorkMark(step=0, seconds=0)
    pace = (last.seconds - first.seconds) / max(last.step - first.step, 1)
    return last.seconds + (step - last.step) * max(pace, 0)


def _with_this_attempt(
    before: Work, known: Work, trainings: Sequence[Training], start: float, seconds: float, saved: bool
) -> Work:
    """`known` keeps what a worker had reported before it was lost."""

    def place(mark: StepMark | SavedCheckpoint | None) -> WorkMark | None:
        return WorkMark(step=mark.step, seconds=round(start + mark.worked, 2)) if mark else None

    checkpoint = place(checkpoints.latest_of(trainings)) or known.checkpoint
    reporter = next((one for one in trainings if one.first_report), Training())
    restored = {*known.restored_at_first, *(step for one in trainings for step in one.restored)}
    can_save = known.saves_are_seen or any(one.can_save for one in trainings)
    return Work(
        furthest=round(max(before.furthest, start + seconds), 2),
        checkpoint=checkpoint,
        first_report=before.first_report or place(reporter.first_report) or known.first_report,
        last_report=place(reporter.last_report) or known.last_report,
        restored_at_first=before.restored_at_first if before.furthest else tuple(sorted(restored))[:8],
        saves_are_seen=can_save and (checkpoint is not None or not saved),
    )


def _on_starting_over(draft: Draft, run: TPURun, before: Work, resumed_at: float | None) -> Iterator[Remark]:
    status = draft.status_of(run)
    # Reported steps are sampled, so by them an attempt that starts from nothing lands only near 0.
    near_zero = 0 if before.checkpoint else min(_NOISE_SECONDS, before.furthest / 4)
    has_started_over = resumed_at is not None and resumed_at <= near_zero and before.furthest > _NOISE_SECONDS
    if has_started_over and _STARTED_OVER not in (status.warning or ""):
        cause = "No checkpoint was seen"
        if before.checkpoint:
            # MaxText saves its step 0.
            is_of_the_start = before.checkpoint.seconds < _NOISE_SECONDS
            cause = (
                "Its last checkpoint is of its start"
                if is_of_the_start
                else "It restored none of the run's checkpoints"
            )
        message = f"Attempt {status.attempt} {_STARTED_OVER}, and repeats {_cost(draft, before.furthest)}."
        yield Remark(EventReason.STARTED_OVER, f"{message} {cause}. {_ADVICE}")


def _on_spot(draft: Draft, run: TPURun, unsaved: float) -> Iterator[Remark]:
    if unsaved < LONG_WITHOUT_A_CHECKPOINT or _ON_SPOT in (draft.status_of(run).warning or ""):
        return
    nodes = (draft.snapshot.nodes.get(worker.node) for worker in draft.workers)
    if any(node and node.labels.get(label) == "true" for node in nodes for label in _SPOT_LABELS):
        message = f"{_ON_SPOT}, and no checkpoint has been seen for {_cost(draft, unsaved)}"
        yield Remark(EventReason.NO_RECENT_CHECKPOINT, f"{message}, which a preemption would cost. {_ADVICE}")


def _cost(draft: Draft, seconds: float) -> str:
    time = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    chip_hours = draft.hosts * draft.size.chips_per_host * seconds / 3600
    return f"{time} of training" + (f" ({chip_hours:,.1f} chip-hours)" if chip_hours >= 0.05 else "")
