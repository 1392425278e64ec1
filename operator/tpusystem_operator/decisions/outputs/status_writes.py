"""Delays the status writes that would change only messages and counts."""

from tpusystem.api.system_status import SystemStatus
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft

# A minor change waits this long to share a write with a major one, and longer in a large system. If the first
# host's passing were written at once, it would delay the write that says that all have passed.
_PROGRESS_SECONDS = 0.5
_PROGRESS_SECONDS_PER_HOST = 0.005


def delay_minor_changes(draft: Draft) -> None:
    """Puts the stored status object back into the draft, unless there is something to write now."""
    old = draft.system.status
    since = draft.memory.progress_since or draft.now
    draft.remember(progress_since=None)
    pause = max(_PROGRESS_SECONDS, draft.hosts * _PROGRESS_SECONDS_PER_HOST)
    if draft.status == old:
        draft.status = old
    elif _without_minor_fields(draft.status) == _without_minor_fields(old) and not draft.deadlines.passed(
        deadlines.PROGRESS, since, pause
    ):
        draft.remember(progress_since=since)
        draft.status = old


def _without_minor_fields(status: SystemStatus) -> SystemStatus:
    conditions = tuple(condition.model_copy(update={"message": ""}) for condition in status.conditions)
    spares = [spare.model_copy(update={"message": ""}) for spare in status.spares or ()]
    progress = {"conditions": conditions, "spares": spares, "hosts_ready": None, "chip_time": None}
    return status.model_copy(update=progress)
