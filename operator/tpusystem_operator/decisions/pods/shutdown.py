"""When a system should be without pods, and when that ends. Status calls this `standDown`."""

from tpusystem.api import run as run_api
from tpusystem.api.queue import awaits_predecessors, is_for_one_run
from tpusystem.api.run import TPURun
from tpusystem.api.system_spec import AfterChecks, State
from tpusystem.api.system_status import StandDown, StandDownCause
from tpusystem.model import labels
from tpusystem_operator.decisions.checks import deep, rounds
from tpusystem_operator.decisions.pods.edits import has_new_token, is_edited, run_to_finish_first
from tpusystem_operator.decisions.pods.replacement import drop_all, drop_spares
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.runs.queue import next_run
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import has_pods_left
from tpusystem_operator.reasons import SystemReason

# Gives a client the time to read the last run's output before the pods go.
_LINGER_SECONDS = 2


def update(draft: Draft) -> None:
    status, spec = draft.status, draft.spec
    if spec.state is State.SHUTDOWN:
        if not status.stand_down or status.stand_down.cause is not StandDownCause.REQUESTED:
            if status.verified_epoch == 0:
                message = "Shutting down a system that was never initialized."
                draft.add_event(SystemReason.NOT_INITIALIZED, message, warning=True)
            begin(draft, StandDownCause.REQUESTED)
    elif _owner_run_is_over(draft):
        if not (status.stand_down or status.held_outputs):
            begin(draft, StandDownCause.IDLE)
    elif status.stand_down:
        if _is_over(draft, status.stand_down):
            draft.set(stand_down=None)
            draft.set_recovery(attempts=0, since=None, not_before=None, avoided=())
    elif spec.after_checks is AfterChecks.RELEASE:
        release_if_due(draft)
    elif not status.held_outputs and (
        _owner_run_waits(draft) or (_is_verified_and_free(draft) and _has_idled_long_enough(draft))
    ):
        begin(draft, StandDownCause.IDLE)


def release_if_due(draft: Draft) -> None:
    is_wanted = draft.spec.after_checks is AfterChecks.RELEASE and not has_new_token(draft)
    if is_wanted and _is_verified_and_free(draft) and not rounds.awaits_second_reading(draft):
        begin(draft, StandDownCause.RELEASED)


def begin(draft: Draft, cause: StandDownCause) -> None:
    draft.set(
        stand_down=StandDown(cause=cause, spec_hash=draft.resolved.spec_hash),
        initialize_token=draft.spec.initialize_token,
        idle_since=None,
    )
    if draft.status.pods:
        draft.set_pods(verified=False)


def drop_pods(draft: Draft) -> None:
    """Drops the pods once no process is left. A released system keeps the topology that was verified."""
    assert draft.status.stand_down
    cause = draft.status.stand_down.cause
    if _keeps_its_pods(draft, cause):
        return
    drop_spares(draft)
    draft.set(pods=None, coordinator=None, stacks=None)
    if cause is not StandDownCause.RELEASED:
        drop_all(draft)
        draft.set(checks=draft.status.checks if cause is StandDownCause.FAILED else None)


def edit_waits_for_outputs(draft: Draft) -> bool:
    is_guarded = bool(draft.status.pods) and is_edited(draft) and held_outputs.are_guarded(draft)
    return is_guarded and not run_to_finish_first(draft)


def what_waits_for_outputs(draft: Draft) -> str | None:
    status = draft.status
    if not (status.held_outputs and status.pods) or status.active_run:
        return None
    if status.stand_down:
        cause = status.stand_down.cause
        what = "The shutdown" if cause is StandDownCause.REQUESTED else "Freeing the nodes"
        return what if _keeps_its_pods(draft, cause) else None
    if edit_waits_for_outputs(draft):
        return "The edit"
    if draft.spec.after_checks is AfterChecks.RELEASE:
        return None
    if _owner_run_is_over(draft):
        return "Removing the system"
    return "The idle shutdown" if _has_idled_long_enough(draft) else None


def note_idleness(draft: Draft) -> None:
    status = draft.status
    idle = status.pods and status.pods.verified and not status.active_run and not next_run(draft)
    idle = idle and not _has_visitor(draft)
    draft.set(idle_since=(status.idle_since or draft.now) if idle else None)


def is_disposable(draft: Draft) -> bool:
    """Whether it was made for one run, and has nothing left to do or to hold."""
    status = draft.status
    is_empty = not (status.pods or status.unwritten_results or draft.run_writes)
    return is_empty and _owner_run_is_over(draft) and not has_pods_left(draft)


def _keeps_its_pods(draft: Draft, cause: StandDownCause) -> bool:
    """Held outputs are destroyed only when a user has asked for the pods to go, and has consented."""
    if cause in (StandDownCause.REQUESTED, StandDownCause.RELEASED):
        return held_outputs.are_guarded(draft)
    return draft.status.held_outputs is not None


def _is_verified_and_free(draft: Draft) -> bool:
    status = draft.status
    if not (status.pods and status.pods.verified):
        return False
    return not (status.active_run or is_edited(draft) or deep.unanswered_request(draft))


def _owner_run(draft: Draft) -> TPURun | None:
    references = draft.system.metadata.owner_references or () if is_for_one_run(draft.system) else ()
    return next((draft.runs.get(one.uid) for one in references if one.kind == run_api.KIND), None)


def _owner_run_waits(draft: Draft) -> bool:
    """A system that was made for one run takes no nodes while that run waits for others."""
    owner = _owner_run(draft)
    waits = owner is not None and awaits_predecessors(owner.spec, draft.status_of(owner))
    return waits and not (draft.status.active_run or next_run(draft))


def _owner_run_is_over(draft: Draft) -> bool:
    """Whether the run that this system was made for has ended. The system may never have come up."""
    owner = _owner_run(draft)
    ended = draft.status_of(owner).completion_time if owner else None
    if ended is None or draft.status.active_run or next_run(draft) or _has_visitor(draft):
        return False
    return draft.deadlines.passed(deadlines.IDLENESS, ended, _linger_seconds(draft))


def _linger_seconds(draft: Draft) -> int:
    asked = draft.system.metadata.annotations.get(labels.LINGER_SECONDS, "")
    return int(asked[:4]) if asked.isdecimal() and draft.status.pods else _LINGER_SECONDS


def _has_visitor(draft: Draft) -> bool:
    visited = [last for last in draft.snapshot.reports.values() if last.report.visited and not last.hung_up]
    return any(not draft.deadlines.passed(deadlines.LOST_CONTACT, last.at) for last in visited)


def _idle_seconds(draft: Draft) -> int | None:
    own = draft.spec.idle_shutdown_seconds
    return draft.snapshot.defaults.idle_shutdown_seconds if own is None else own


def _has_idled_long_enough(draft: Draft) -> bool:
    limit, since = _idle_seconds(draft), draft.status.idle_since
    if limit is None or since is None or next_run(draft) or has_new_token(draft):
        return False
    seconds = max(limit, _linger_seconds(draft))
    return draft.deadlines.passed(deadlines.IDLENESS, since, seconds) and not _has_visitor(draft)


def _is_over(draft: Draft, stand_down: StandDown) -> bool:
    edited = not draft.spec_problem and draft.resolved.spec_hash != stand_down.spec_hash
    if edited or has_new_token(draft):
        return True
    return {
        StandDownCause.REQUESTED: True,
        StandDownCause.RELEASED: draft.spec.after_checks is AfterChecks.HOLD,
        StandDownCause.IDLE: bool(next_run(draft, only_if_assigned=True)) or _idle_seconds(draft) is None,
        StandDownCause.FAILED: draft.system.metadata.generation != draft.status.observed_generation,
    }[stand_down.cause]
