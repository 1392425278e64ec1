"""Keeps status writes few."""

from tpusystem.api.system_status import SystemStatus
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft

# Mere progress waits this long for news to ride along with, and longer in a large system's large status.
# Written at once, the first host's passing would hold up the write that says that all have passed.
_PROGRESS_SECONDS = 0.5
_PROGRESS_SECONDS_PER_HOST = 0.005


def hold_back_mere_progress(draft: Draft) -> None:
    """Leaves the stored status, the very object, in the draft unless there is something to write now."""
    old = draft.system.status
    since = draft.memory.progress_since or draft.now
    draft.remember(progress_since=None)
    pause = max(_PROGRESS_SECONDS, draft.hosts * _PROGRESS_SECONDS_PER_HOST)
    if draft.status == old:
        draft.status = old
    elif _substance(draft.status) == _substance(old) and not draft.deadlines.passed(
        deadlines.PROGRESS, since, pause
    ):
        draft.remember(progress_since=since)
        draft.status = old


def _substance(status: SystemStatus) -> SystemStatus:
    conditions = tuple(condition.model_copy(update={"message": ""}) for condition in status.conditions)
    spares = [spare.model_copy(update={"message": ""}) for spare in status.spares or ()]
    progress = {"conditions": conditions, "spares": spares, "hosts_ready": None, "chip_time": None}
    return status.model_copy(update=progress)
