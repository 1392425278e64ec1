"""Deletes a finished run when its time to live has passed, unless it or its result is still needed."""

from tpusystem.api.notifications import PATIENCE_SECONDS
from tpusystem.api.outputs import ALL_FETCHED, how_to_fetch
from tpusystem.api.run import TPURun
from tpusystem.model import labels
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import RunsDraft
from tpusystem_operator.reasons import EventReason

# A client that has died never reports that its download has finished.
_DOWNLOAD_SECONDS = 24 * 3600


def expire(draft: RunsDraft, run: TPURun) -> None:
    ttl, ended = run.spec.ttl_seconds_after_finished, run.status.completion_time or 0
    if ttl is None or not draft.deadlines.passed(deadlines.RUN_EXPIRY, ended, ttl):
        return
    told = run.status.notifications
    is_untold = told and not told.has_told_of_the_end
    if draft.index.is_needed(run) or (
        is_untold and not draft.deadlines.passed(deadlines.RUN_EXPIRY, ended, PATIENCE_SECONDS)
    ):
        return
    if _has_unfetched_outputs(draft, run):
        name = run.metadata.name
        message = (
            f"Its time to live has passed, and it stays because nobody has fetched all of its outputs. "
            f"{how_to_fetch(name, run.spec.download or ())}, or delete the run."
        )
        if run.status.retained != message:
            amend(draft, run, retained=message)
            draft.add_run_event(run, EventReason.OUTPUTS_HELD, message)
    elif not _is_being_downloaded(run) or draft.deadlines.passed(
        deadlines.RUN_EXPIRY, ended, _DOWNLOAD_SECONDS
    ):
        draft.expired_runs.append(run.metadata)


def _has_unfetched_outputs(draft: RunsDraft, run: TPURun) -> bool:
    status = draft.status_of(run)
    are_fetched = run.metadata.annotations.get(labels.FETCHED) == ALL_FETCHED
    return bool(status.held_outputs or (status.small_outputs and not are_fetched))


def _is_being_downloaded(run: TPURun) -> bool:
    return (
        bool(run.spec.download and run.status.attempt) and labels.DOWNLOADED not in run.metadata.annotations
    )
