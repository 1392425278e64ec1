"""Sums up the state of a system as its phase, its conditions and the events that mark their changes."""

from collections.abc import Sequence

from tpusystem.api.common import rfc3339
from tpusystem.api.system_spec import AfterChecks, State
from tpusystem.api.system_status import Phase, SparePhase, StandDownCause
from tpusystem.model import cubes
from tpusystem.model.errors import listed
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.checks import deep
from tpusystem_operator.decisions.pods import bad_hardware, edits, storage
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.conditions import ConditionState, build_conditions
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import has_pods_left
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.facts import MAINTENANCE_TIME
from tpusystem_operator.reasons import EventReason, Remark, SystemReason, stored_reason
from tpusystem_operator.resolved_spec import replication_on_fewer

_WITHOUT_PODS = {
    StandDownCause.REQUESTED: (Phase.SHUTDOWN, Remark(SystemReason.SHUTDOWN, "The system is shut down.")),
    StandDownCause.RELEASED: (
        Phase.RELEASED,
        Remark(SystemReason.RELEASED, "The slice was verified, and its nodes are free."),
    ),
    StandDownCause.IDLE: (
        Phase.SHUTDOWN,
        Remark(SystemReason.IDLE, "The system was idle. A new run wakes it."),
    ),
}
_AS_DESIRED = (Phase.READY, Phase.RELEASED, Phase.SHUTDOWN)
_WITHOUT_EVENT = (
    EventReason.OUTPUTS_HELD,
    SystemReason.SCHEDULING,
    SystemReason.FORMING_SLICE,
    SystemReason.WAITING_FOR_AGENTS,
    SystemReason.CHECKING,
    SystemReason.STOPPING,
    SystemReason.STARTING,
    SystemReason.BACKING_OFF,
)
_NOT_WARNINGS = (
    SystemReason.VERIFIED,
    SystemReason.RELEASED,
    SystemReason.SHUTDOWN,
    SystemReason.IDLE,
    SystemReason.SHUTTING_DOWN,
    SystemReason.WAITING_FOR_ADMISSION,
    SystemReason.UPDATE_PENDING,
    SystemReason.UPDATING,
)


def write_summary(draft: Draft, workers: Sequence[WorkerState], progress: SystemProgress) -> None:
    old = draft.system.status
    _reflect_spec(draft)
    phase, remark = _phase(draft, progress)
    stall = remark if phase is Phase.FAILED else None
    if draft.spec.state is State.INITIALIZED:
        stall = _problem(draft) or stall
    pending = _update_pending(draft)
    verified = phase is Phase.READY
    shortfall = (_not_yet_released(draft) or _slices_missing(draft)) if verified else None
    ready = phase in _AS_DESIRED and not (stall or pending or shortfall)
    headline = stall or pending or shortfall or remark
    placed = draft.status.pods is not None and not progress.unplaced
    states: dict[str, ConditionState] = {
        "Ready": (ready, headline),
        "Reconciling": (True, headline) if not ready and not stall else (False, Remark(headline.reason)),
        "Stalled": (True, stall) if stall else (False, Remark(SystemReason.NOT_STALLED)),
        "Scheduled": (
            placed,
            Remark(SystemReason.PLACED) if placed else progress.unplaced or Remark(SystemReason.NO_PODS),
        ),
        "Initialized": (verified, Remark(remark.reason)),
        "Healthy": _health(draft, workers) if verified else _health_when_down(draft),
        "UpdatePending": (pending is not None, pending or Remark(SystemReason.UP_TO_DATE)),
    }
    if draft.spec.spare_slices:
        states["SparesReady"] = _spares_ready(draft)
    generation = draft.system.metadata.generation
    hosts = draft.shape.hosts * draft.max_slices if draft.hosts else 0
    draft.set(
        phase=phase,
        observed_generation=generation,
        conditions=build_conditions(old, states, generation, draft.now),
        hosts_ready=f"{draft.hosts if verified else progress.hosts_passed}/{hosts}" if hosts else None,
    )
    _announce(draft, phase, headline, states["Healthy"])


def _problem(draft: Draft) -> Remark | None:
    """What somebody must fix: a mistake in the spec, or storage that keeps the system from getting pods."""
    lacks_pods = not (draft.status.pods or draft.status.stand_down)
    return draft.spec_problem or (storage.obstacle_to_new_pods(draft) if lacks_pods else None)


def _reflect_spec(draft: Draft) -> None:
    if not draft.status.pods and not draft.status.topology:
        draft.set(shape=draft.resolved.size)
    if not draft.status.pods or draft.pods_match_spec:
        on_fewer = draft.is_shrunk and replication_on_fewer(draft.spec.replication, draft.size)
        draft.set(replication=on_fewer or draft.replication.status)


def _not_yet_released(draft: Draft) -> Remark | None:
    """With `afterChecks: Release`, Ready must wait for the release: others take the nodes on seeing it."""
    if draft.spec.after_checks is not AfterChecks.RELEASE:
        return None
    return Remark(SystemReason.CHECKING, "The nodes will be freed when a further check has ended.")


def _slices_missing(draft: Draft) -> Remark | None:
    if not draft.is_shrunk:
        return None
    missing = (spare for spare in draft.status.spares or () if spare.phase is not SparePhase.READY)
    why = next((f" Of a missing slice: {spare.message}" for spare in missing), "")
    return Remark(
        SystemReason.SLICES_MISSING, f"It is up on {draft.size.slices} of {draft.max_slices} slices.{why}"
    )


def _spares_ready(draft: Draft) -> ConditionState:
    """Spares that stand in for missing members are not counted."""
    ready = sum(spare.phase is SparePhase.READY for spare in draft.status.spares or ())
    ready = max(ready - (draft.max_slices - draft.size.slices if draft.status.pods else 0), 0)
    is_all = ready >= draft.spec.spare_slices
    reason = SystemReason.SPARES_READY if is_all else SystemReason.SPARES_MISSING
    return is_all, Remark(reason, f"{ready} of {draft.spec.spare_slices} spares are Ready.")


def _phase(draft: Draft, progress: SystemProgress) -> tuple[Phase, Remark]:
    status = draft.status
    if status.stand_down:
        return _phase_of_stand_down(draft, status.stand_down.cause)
    if status.pods is None:
        return Phase.FAILED, _problem(draft) or Remark(SystemReason.INVALID_SPEC)
    if status.pods.verified and (doubt := deep.doubt(draft)):
        message = f"{doubt} No run starts until a deep check passes."
        return Phase.INITIALIZING, Remark(SystemReason.CHECKING, message)
    if status.pods.verified:
        how = " CPU devices stand in for the chips." if status.simulated else ""
        hosts = "The host" if draft.hosts == 1 else f"All {draft.hosts} hosts"
        return Phase.READY, Remark(SystemReason.VERIFIED, f"{hosts} passed the checks.{how}")
    failure = status.last_failure if status.recovery.since else None
    taken_away = failure is not None and failure.reason in (Reason.PREEMPTED, Reason.MAINTENANCE)
    unplaced = progress.unplaced
    is_under_way = unplaced is not None and unplaced.reason in (
        SystemReason.SCHEDULING,
        SystemReason.FORMING_SLICE,
    )
    if unplaced and (not failure or taken_away or not is_under_way):
        return Phase.PENDING, unplaced
    remark = progress.obstacle or Remark(SystemReason.STARTING, "Starting the runtimes.")
    if status.recovery.since is None:
        return Phase.INITIALIZING, remark
    if failure and failure.time >= status.recovery.since:
        return Phase.RECOVERING, Remark(remark.reason, f"{remark.message} Recovering from: {failure.message}")
    return Phase.RECOVERING, remark


def _phase_of_stand_down(draft: Draft, cause: StandDownCause) -> tuple[Phase, Remark]:
    failure = draft.status.last_failure
    if cause is StandDownCause.FAILED and failure:
        attempts = draft.status.recovery.attempts
        gave_up = f"Gave up after {attempts} attempt{'s' if attempts > 1 else ''}"
        again = f"`kubectl tpu init {draft.system.metadata.name}`, or a new initializeToken"
        advice = f"{gave_up}. Once the cause is fixed, try again with {again}."
        return Phase.FAILED, Remark(stored_reason(failure.reason), f"{failure.message} {advice}")
    if (held := draft.status.held_outputs) and held.message:
        return Phase.SHUTTING_DOWN, Remark(EventReason.OUTPUTS_HELD, held.message)
    if draft.status.pods or has_pods_left(draft):
        return Phase.SHUTTING_DOWN, Remark(
            SystemReason.SHUTTING_DOWN, "Stopping the workers and removing their pods."
        )
    return _WITHOUT_PODS[cause]


def _update_pending(draft: Draft) -> Remark | None:
    status = draft.status
    if not status.pods or status.stand_down:
        return None
    holds_up_release = status.active_run and draft.spec.after_checks is AfterChecks.RELEASE
    if not (edits.is_edited(draft) or edits.has_new_token(draft) or holds_up_release):
        return None
    restarting = edits.run_to_finish_first(draft) if edits.is_edited(draft) else None
    if name := status.active_run.name if status.active_run else restarting and restarting.metadata.name:
        return Remark(
            SystemReason.UPDATE_PENDING, f"The edit will take effect when the run {name} has ended."
        )
    if (held := status.held_outputs) and held.message and edits.is_edited(draft):
        return Remark(EventReason.OUTPUTS_HELD, held.message)
    if not (edits.is_outdated(draft) or edits.has_new_token(draft)):
        return Remark(
            SystemReason.UPDATE_PENDING, "The edit will take effect once the API server has tried its pods."
        )
    return Remark(SystemReason.UPDATING, "Stopping the workers so that the edit can take effect.")


def _health(draft: Draft, workers: Sequence[WorkerState]) -> ConditionState:
    for worker in workers:
        time = worker.node.labels.get(MAINTENANCE_TIME, "") if worker.node else ""
        if time.isdecimal() and len(time) < 12:
            message = (
                f"GKE will take the node {worker.status.node} down for maintenance at {rfc3339(int(time))}."
            )
            return False, Remark(Reason.MAINTENANCE, message)
    if (checked := draft.status.deep_check) and deep.faults_on(checked, draft.workers):
        return False, Remark(SystemReason.DEEP_CHECK_FAILED, checked.message)
    if bad_hardware.is_on_confirmed_hardware(draft):
        message = (
            "It is on hardware that is confirmed as bad, and moves between runs when it can. "
            f"See `kubectl tpu suspects` for {listed(draft.status.suspects or (), limit=3)}."
        )
        return False, Remark(EventReason.SUSPECTED_HARDWARE, message)
    for check in draft.status.checks or ():
        if check.stragglers:
            who = listed(f"Worker {culprit.worker} (node {culprit.node})" for culprit in check.stragglers)
            rates = f"{check.lowest:g} {check.unit} where the median is {check.median:g}"
            return False, Remark(
                SystemReason.STRAGGLER, f"{who} ran the {check.name} check far slower than the rest: {rates}."
            )
    if degraded := [
        one.dynamic.name for one in draft.slices if one.dynamic and one.dynamic.state == cubes.ACTIVE_DEGRADED
    ]:
        message = f"GKE routes {listed(degraded)} around a failed optical link, so collectives may be slower."
        return False, Remark(SystemReason.SLICE_DEGRADED, message)
    last_heard = max((worker.last.at for worker in workers if worker.last), default=0)
    if workers and draft.deadlines.passed(deadlines.SILENCE, last_heard):
        return None, Remark(
            SystemReason.AGENTS_QUIET, "No agent can reach the operator. Running work is left alone."
        )
    return True, Remark(SystemReason.CHECKS_PASSED)


def _health_when_down(draft: Draft) -> ConditionState:
    failure, since = draft.status.last_failure, draft.status.recovery.since
    if failure and since and failure.time >= since:
        return False, Remark(stored_reason(failure.reason), failure.message)
    return None, Remark(SystemReason.NOT_INITIALIZED)


def _announce(draft: Draft, phase: Phase, headline: Remark, health: ConditionState) -> None:
    old = draft.system.status
    said = old.condition("Ready")
    if (said is None or said.reason != headline.reason.value) and headline.reason not in _WITHOUT_EVENT:
        gave_up = phase is Phase.FAILED and draft.status.stand_down is not None
        is_verified = headline.reason is SystemReason.VERIFIED
        reason = EventReason.FAILED if gave_up else EventReason.READY if is_verified else headline.reason
        draft.add_event(reason, headline.message, warning=headline.reason not in _NOT_WARNINGS)
    old_health = old.condition("Healthy")
    if (
        phase is Phase.READY
        and not health[0]
        and (old_health is None or old_health.reason != health[1].reason.value)
    ):
        draft.add_event(health[1].reason, health[1].message, warning=True)
    if old.replication != draft.status.replication:
        for warning in draft.replication.warnings:
            draft.add_event(EventReason.CORES_IDLE, warning, warning=True)
