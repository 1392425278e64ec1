"""The one function that takes a snapshot of a system and says what to do next."""

from collections.abc import Sequence

from tpusystem.api.observed import shape_status
from tpusystem.api.run import Start, TPURun
from tpusystem.api.system_status import Phase, StandDownCause, StopCause, SystemStatus
from tpusystem_operator.decisions.draft import Draft, RunsDraft
from tpusystem_operator.decisions.epochs import lifecycle as epochs
from tpusystem_operator.decisions.epochs import stacks
from tpusystem_operator.decisions.epochs.orders import orders_for
from tpusystem_operator.decisions.epochs.workers import observe_workers
from tpusystem_operator.decisions.failures import recovery
from tpusystem_operator.decisions.pods import arrival, replacement
from tpusystem_operator.decisions.pods import shutdown as stand_down
from tpusystem_operator.decisions.pods import slots as fleet
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.snapshot import Decision, Snapshot
from tpusystem_operator.decisions.status import summary
from tpusystem_operator.facts import Remark

# Mere progress waits this long for news to ride along with, and longer in a large system's large status.
# Written at once, the first host's passing would hold up the write that says that all have passed.
_PROGRESS_SECONDS = 0.5
_PROGRESS_SECONDS_A_HOST = 0.005


def decide(snapshot: Snapshot) -> Decision:
    draft = Draft(snapshot)
    active = draft.status.active_run
    queue.expire_runs(draft, snapshot.runs, active.uid if active else None)
    stand_down.review(draft)

    crew = observe_workers(draft) if draft.status.launch else []
    ended_by = epochs.supervise(draft, crew) if draft.status.launch else None
    if not draft.status.launch:
        _between_epochs(draft, ended_by)
        crew = observe_workers(draft) if draft.status.launch else []
    fleet.remove_strays(draft)
    stacks.answer(draft, crew)
    _note_idleness(draft)
    _mirror_the_spec(draft)
    summary.describe(draft, crew)
    _explain_the_queue(draft)
    status = _worth_writing(draft)

    return Decision(
        run_writes=list(draft.run_writes.values()),
        status=status,
        orders=orders_for(draft, crew) if draft.status.launch else {},
        deletions=draft.deletions,
        creations=draft.creations,
        ungates=draft.ungates,
        expired_runs=draft.expired_runs,
        events=draft.events,
        memory=draft.memory,
        wake_at=draft.wake_at,
    )


def decide_without_system(name: str, runs: Sequence[TPURun], now: float) -> Decision:
    """For runs that name a system which does not exist, or is being deleted."""
    draft = RunsDraft(now)
    queue.expire_runs(draft, runs, None)
    why = Remark("SystemNotFound", f"There is no TPUSystem {name} in this namespace. The run waits for one.")
    queue.explain_waiting(draft, queue.in_order(draft, runs), why)
    return Decision(
        run_writes=list(draft.run_writes.values()),
        expired_runs=draft.expired_runs,
        events=draft.events,
        wake_at=draft.wake_at,
    )


def _between_epochs(draft: Draft, ended_by: StopCause | None) -> None:
    if not draft.status.stand_down:
        epochs.reinitialize(draft)
        _begin_if_possible(draft, ended_by)
    # The wait for agents may itself have ended in giving up.
    if draft.status.stand_down:
        stand_down.let_go(draft)
        draft.creations.clear()
        draft.ungates.clear()


def _begin_if_possible(draft: Draft, ended_by: StopCause | None) -> None:
    if stand_down.is_outdated(draft) if draft.status.pods else not draft.wish.problem:
        replacement.replace_all(draft, keep_pools=True)
        draft.set(checks=None)
        recovery.succeed(draft)
    if not draft.status.pods:
        return
    recovery.forget_expired(draft)
    seats = fleet.arrange(draft)
    serial = draft.status.pod_serial
    if not seats or not arrival.all_arrived(draft, seats):
        if draft.unplaced and draft.wish.spec_hash != draft.pods.spec_hash:
            # A spec with a mistake in it can never complete these pods, and they would block a pool.
            replacement.drop_all(draft)
        if serial != draft.status.pod_serial or not draft.status.pods:
            draft.creations.clear()
            draft.ungates.clear()
        return
    not_before = draft.status.recovery.not_before
    if not_before and not draft.due(not_before):
        draft.waiting = Remark("BackingOff", f"Pausing before attempt {draft.status.recovery.attempts + 1}.")
        return
    run = queue.next_run(draft)
    # The chips have just passed the checks, or carried a run to its end.
    proven = ended_by in (StopCause.MAKE_WAY, StopCause.FINISHED) and draft.pods.verified
    epochs.begin(draft, seats, run if proven and run and run.spec.start is Start.FRESH else None)


def _note_idleness(draft: Draft) -> None:
    status = draft.status
    idle = status.pods and status.pods.verified and not status.active_run and not queue.next_run(draft)
    draft.set(idle_since=(status.idle_since or draft.now) if idle else None)


def _mirror_the_spec(draft: Draft) -> None:
    wish = draft.wish
    if not draft.status.pods and not draft.status.topology:
        draft.set(shape=shape_status(wish.shape, draft.spec.slices) if wish.shape else None)
    if not draft.status.pods or wish.spec_hash == draft.pods.spec_hash:
        draft.set(replication=wish.replication)


def _explain_the_queue(draft: Draft) -> None:
    status, name = draft.status, draft.system.metadata.name
    active = status.active_run
    waiting = [
        run
        for run in queue.in_order(draft, draft.snapshot.runs)
        if not active or run.metadata.uid != active.uid
    ]
    ready = status.condition("Ready")
    if active:
        why = Remark("Behind", f"Earlier runs on {name} come first.")
    elif status.phase is Phase.READY:
        why = Remark("Starting", f"The system {name} is getting ready for this run.")
    elif status.stand_down and status.stand_down.cause is StandDownCause.RELEASED:
        why = Remark(
            "SystemReleased", f"The system {name} has released its nodes. Set its afterChecks to Hold."
        )
    else:
        phase = status.phase.value if status.phase else ""
        why = Remark("SystemNotReady", f"The system {name} is {phase}: {ready.message if ready else ''}")
    queue.explain_waiting(draft, waiting, why)


def _worth_writing(draft: Draft) -> SystemStatus:
    def substance(status: SystemStatus) -> SystemStatus:
        conditions = tuple(condition.model_copy(update={"message": ""}) for condition in status.conditions)
        return status.model_copy(update={"conditions": conditions, "hosts_ready": None})

    old = draft.system.status
    since = draft.memory.progress_since or draft.now
    draft.remember(progress_since=None)
    if draft.status == old:
        return old
    pause = max(_PROGRESS_SECONDS, draft.hosts * _PROGRESS_SECONDS_A_HOST)
    if substance(draft.status) == substance(old) and not draft.due(since + pause):
        draft.remember(progress_since=since)
        return old
    return draft.status
