"""Sums up the state of a system as its phase, its conditions and the events that mark their changes."""

from collections.abc import Sequence

from tpusystem.api.common import rfc3339
from tpusystem.api.system_spec import State
from tpusystem.api.system_status import Phase, StandDownCause
from tpusystem.model.errors import listed
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.workers import SILENCE_SECONDS, WorkerState
from tpusystem_operator.decisions.pods import shutdown as stand_down
from tpusystem_operator.decisions.pods import slots as fleet
from tpusystem_operator.decisions.status.conditions import Judgement, restate
from tpusystem_operator.facts import MAINTENANCE_TIME, Remark

_RESTING = {
    StandDownCause.REQUESTED: (Phase.SHUTDOWN, Remark("Shutdown", "The system is shut down.")),
    StandDownCause.RELEASED: (
        Phase.RELEASED,
        Remark("Released", "The slice was verified, and its nodes are free."),
    ),
    StandDownCause.IDLE: (Phase.SHUTDOWN, Remark("Idle", "The system was idle. A new run wakes it.")),
}
_WISH_IS_MET = (Phase.READY, Phase.RELEASED, Phase.SHUTDOWN)
_UNEVENTFUL = ("Scheduling", "WaitingForAgents", "Checking", "Stopping", "Starting", "BackingOff")
_GOOD_NEWS = ("Verified", "Released", "Shutdown", "Idle", "ShuttingDown", "WaitingForAdmission")


def describe(draft: Draft, crew: Sequence[WorkerState]) -> None:
    old = draft.system.status
    phase, remark = _phase(draft)
    stall = remark if phase is Phase.FAILED else None
    if draft.spec.state is State.INITIALIZED:
        stall = draft.wish.problem or stall
    pending = _update_pending(draft)
    ready = phase in _WISH_IS_MET and not stall and not pending
    verified = phase is Phase.READY
    headline = stall or pending or remark
    placed = draft.status.pods is not None and not draft.unplaced
    judgements: dict[str, Judgement] = {
        "Ready": (ready, headline),
        "Reconciling": (True, headline) if not ready and not stall else (False, Remark(headline.reason)),
        "Stalled": (True, stall) if stall else (False, Remark("NotStalled")),
        "Scheduled": (placed, Remark("Placed") if placed else draft.unplaced or Remark("NoPods")),
        "Initialized": (verified, Remark(remark.reason)),
        "Healthy": _health(draft, crew) if verified else _health_when_down(draft),
        "UpdatePending": (pending is not None, pending or Remark("UpToDate")),
    }
    generation = draft.system.metadata.generation
    draft.set(
        phase=phase,
        observed_generation=generation,
        conditions=restate(old, judgements, generation, draft.now),
        hosts_ready=f"{draft.hosts if verified else draft.hosts_ready}/{draft.hosts}"
        if draft.hosts
        else None,
    )
    _announce(draft, phase, headline, judgements["Healthy"])


def _phase(draft: Draft) -> tuple[Phase, Remark]:
    status = draft.status
    if status.stand_down:
        return _phase_of_stand_down(draft, status.stand_down.cause)
    if status.pods is None:
        return Phase.FAILED, draft.wish.problem or Remark("InvalidSpec")
    if status.pods.verified:
        how = " CPU devices stand in for the chips." if status.simulated else ""
        hosts = "The host" if draft.hosts == 1 else f"All {draft.hosts} hosts"
        return Phase.READY, Remark("Verified", f"{hosts} passed the checks.{how}")
    failure = status.last_failure if status.recovery.since else None
    taken_away = failure is not None and failure.reason in (Reason.PREEMPTED, Reason.MAINTENANCE)
    if draft.unplaced and (not failure or taken_away or draft.unplaced.reason != "Scheduling"):
        return Phase.PENDING, draft.unplaced
    remark = draft.unplaced or draft.waiting or Remark("Starting", "Starting the runtimes.")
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
        advice = f"{gave_up}. Fix the spec or set a new initializeToken to try again."
        return Phase.FAILED, Remark(failure.reason, f"{failure.message} {advice}")
    if draft.status.pods or fleet.remaining(draft):
        return Phase.SHUTTING_DOWN, Remark("ShuttingDown", "Stopping the workers and removing their pods.")
    return _RESTING[cause]


def _update_pending(draft: Draft) -> Remark | None:
    status = draft.status
    if not status.pods or status.stand_down:
        return None
    if not (stand_down.is_outdated(draft) or stand_down.has_new_token(draft)):
        return None
    if status.active_run:
        return Remark(
            "UpdatePending", f"The edit will take effect when the run {status.active_run.name} has ended."
        )
    return Remark("Updating", "Stopping the workers so that the edit can take effect.")


def _health(draft: Draft, crew: Sequence[WorkerState]) -> Judgement:
    for member in crew:
        time = member.node.labels.get(MAINTENANCE_TIME, "") if member.node else ""
        if time.isdecimal() and len(time) < 12:
            message = (
                f"GKE will take the node {member.worker.node} down for maintenance at {rfc3339(int(time))}."
            )
            return False, Remark(Reason.MAINTENANCE.value, message)
    for check in draft.status.checks or ():
        if check.stragglers:
            who = listed(f"Worker {culprit.worker} (node {culprit.node})" for culprit in check.stragglers)
            rates = f"{check.lowest:g} {check.unit} where the median is {check.median:g}"
            return False, Remark(
                "Straggler", f"{who} ran the {check.name} check far slower than the rest: {rates}."
            )
    last_word = max([draft.snapshot.listening_since, *(member.heard.at for member in crew if member.heard)])
    if crew and draft.due(last_word + SILENCE_SECONDS):
        return None, Remark("AgentsQuiet", "No agent can reach the operator. Running work is left alone.")
    return True, Remark("ChecksPassed")


def _health_when_down(draft: Draft) -> Judgement:
    failure, since = draft.status.last_failure, draft.status.recovery.since
    if failure and since and failure.time >= since:
        return False, Remark(failure.reason, failure.message)
    return None, Remark("NotInitialized")


def _announce(draft: Draft, phase: Phase, headline: Remark, health: Judgement) -> None:
    old = draft.system.status
    said = old.condition("Ready")
    if (said is None or said.reason != headline.reason) and headline.reason not in _UNEVENTFUL:
        gave_up = phase is Phase.FAILED and draft.status.stand_down is not None
        reason = "Failed" if gave_up else "Ready" if headline.reason == "Verified" else headline.reason
        draft.say(
            reason,
            headline.message,
            warning=headline.reason not in (*_GOOD_NEWS, "UpdatePending", "Updating"),
        )
    felt = old.condition("Healthy")
    if phase is Phase.READY and not health[0] and (felt is None or felt.reason != health[1].reason):
        draft.say(health[1].reason, health[1].message, warning=True)
    if old.replication != draft.status.replication:
        for warning in draft.wish.warnings:
            draft.say("CoresIdle", warning, warning=True)
