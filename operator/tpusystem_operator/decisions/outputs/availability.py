"""How soon the system could start a run that has a selector."""

from tpusystem.api.queue import is_for_one_run
from tpusystem.api.system_spec import AfterChecks
from tpusystem.api.system_status import Phase, StandDownCause, StopCause
from tpusystem_operator.decisions.runs import held_outputs, queue
from tpusystem_operator.decisions.state import agent_versions, deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.dispatch.availability import Availability, Readiness


def note_readiness(draft: Draft, can_start_run: bool) -> None:
    is_unready = not (draft.status.active_run or draft.status.stand_down or can_start_run)
    draft.remember(unready_since=(draft.memory.unready_since or draft.now) if is_unready else None)


def of_system(draft: Draft, can_start_run: bool) -> Availability | None:
    if is_for_one_run(draft.system):
        return None
    obstacle, ahead = _obstacle(draft), [queue.next_own_run(draft)]
    readiness = Readiness.BUSY if obstacle else _readiness(draft, can_start_run)
    stopping = draft.stopping
    active = draft.active_run
    # A run that is being stopped may well start again here.
    if active and not (queue.is_cancelled(active) or (stopping and stopping.cause is StopCause.FINISHED)):
        ahead.append(active)
    return Availability(
        labels=draft.system.metadata.labels,
        has_old_agents=agent_versions.why_old(draft) is not None,
        readiness=readiness,
        above=max((run.spec.priority for run in ahead if run), default=None),
        recent_owners=draft.status.recent_owners or (),
        obstacle=obstacle,
        slices=draft.spec.slices,
        can_shrink=not (draft.resolved.queue or (draft.status.pods and draft.pods.queue)),
        is_shrunk=draft.is_shrunk,
    )


def _obstacle(draft: Draft) -> str | None:
    stand_down = draft.status.stand_down
    if stand_down and stand_down.cause is StandDownCause.REQUESTED:
        return "is Shutdown"
    if draft.spec.after_checks is AfterChecks.RELEASE:
        return "releases its nodes"
    if draft.status.phase is Phase.FAILED:
        return "has Failed"
    if held_outputs.why_the_edit_waits(draft):
        return "has an edit that waits for its outputs to be fetched"
    return "cannot have its status written" if draft.snapshot.was_unwritable else None


def _readiness(draft: Draft, can_start_run: bool) -> Readiness:
    status = draft.status
    stopping = draft.stopping
    if status.stand_down:
        return Readiness.ASLEEP
    if status.active_run:
        if stopping:
            is_late = draft.deadlines.passed(deadlines.READY_SOON, stopping.time, stopping.grace_seconds)
            return Readiness.BUSY if is_late else Readiness.SOON
        run = draft.active_run
        return Readiness.PREEMPTIBLE if run and run.spec.preemptible else Readiness.BUSY
    if stopping and stopping.cause is StopCause.MAKE_WAY:
        is_late = draft.deadlines.passed(deadlines.MAKING_WAY, stopping.time)
        return _while_unready(draft) if is_late else Readiness.MAKING_WAY
    return Readiness.READY if can_start_run and not stopping else _while_unready(draft)


def _while_unready(draft: Draft) -> Readiness:
    since, pods = draft.memory.unready_since or draft.now, draft.status.pods
    if pods and pods.verified and not draft.deadlines.passed(deadlines.READY_SOON, since):
        return Readiness.SOON
    return Readiness.BUSY if draft.deadlines.passed(deadlines.WAKING, since) else Readiness.WAKING
