"""An epoch from its beginning to its end: when to stop it, and what to make of it once it has stopped."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.run import Start, TPURun
from tpusystem.api.system_status import LaunchStatus, Slice, StopCause, Stopping, Worker
from tpusystem.model.reports import Evidence, Reason
from tpusystem.model.wire import COORDINATOR_PORT, COORDINATOR_PORTS
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs import checks as health
from tpusystem_operator.decisions.epochs import verification
from tpusystem_operator.decisions.epochs.workers import SILENCE_SECONDS, WorkerState
from tpusystem_operator.decisions.failures import blame, recovery
from tpusystem_operator.decisions.failures.blame import Verdict
from tpusystem_operator.decisions.pods import arrival, claims
from tpusystem_operator.decisions.pods import shutdown as stand_down
from tpusystem_operator.decisions.pods.slots import PodSlot
from tpusystem_operator.decisions.runs import attempts, queue
from tpusystem_operator.decisions.snapshot import Memory
from tpusystem_operator.facts import Remark

_GATHER_SECONDS = 0.5
_GATHER_WITHOUT_A_CULPRIT = 2.0
_ON_PURPOSE = (StopCause.STAND_DOWN, StopCause.UPDATE)


def begin(draft: Draft, seats: Sequence[PodSlot], fresh_run: TPURun | None) -> None:
    """Chooses these very agents. The status write commits the epoch, and only then do they hear of it."""
    known = {w.pod: w for entry in draft.slices for w in entry.workers or ()} if draft.pods.verified else {}
    workers: list[list[Worker]] = [[] for _ in draft.slices]
    simulated = False
    for seat in seats:
        report = arrival.report_of(draft, seat.pod) if seat.pod else None
        assert report and seat.pod
        simulated |= report.simulated
        seen = {"node": seat.pod.node, "address": seat.pod.address, "boot": report.boot}
        before = known.get(seat.name)
        worker = (
            before.model_copy(update=seen) if before else Worker(id=seat.worker_id, pod=seat.name, **seen)
        )
        workers[seat.slice_id].append(worker)

    slices = []
    for slice_id, (entry, own) in enumerate(zip(draft.slices, workers, strict=True)):
        pool = claims.pool_of(draft, slice_id) or claims.landed_on(draft, seats[slice_id * len(own)].pod)
        proto = entry.topology_proto if known else None
        slices.append(Slice(node_pools=(pool,) if pool else None, topology_proto=proto, workers=tuple(own)))
    address = workers[0][0].address
    port = COORDINATOR_PORT + draft.status.recovery.coordinator_moves % COORDINATOR_PORTS
    draft.set(
        epoch=draft.status.epoch + 1,
        launch=LaunchStatus(time=draft.now, fresh=fresh_run is not None),
        slices=tuple(slices),
        topology=draft.status.topology if known else None,
        coordinator=f"[{address}]:{port}" if ":" in address else f"{address}:{port}",
        simulated=simulated,
    )
    draft.set_recovery(not_before=None)
    draft.memory = Memory(epoch=draft.status.epoch)
    draft.waiting = _checking(draft)
    if fresh_run:
        attempts.start(draft, fresh_run)
    elif not known:
        draft.say("Initializing", f"Epoch {draft.status.epoch}: starting the runtimes on {len(seats)} hosts.")


def supervise(draft: Draft, crew: Sequence[WorkerState]) -> StopCause | None:
    """Returns why the epoch ended, if it has."""
    if draft.memory.epoch != draft.status.epoch:
        draft.memory = Memory(epoch=draft.status.epoch)
    verdict = blame.verdict_on(crew)
    cause = None if draft.launch.stopping else _cause_to_stop(draft, crew, verdict)
    if not draft.launch.stopping and not cause and not verdict:
        cause = _carry_on(draft, crew)
    if cause:
        stopping = Stopping(cause=cause, time=draft.now, grace_seconds=_grace_seconds(draft, cause, verdict))
        draft.set_launch(stopping=stopping)
    return _wind_up(draft, crew, draft.launch.stopping, verdict) if draft.launch.stopping else None


def _cause_to_stop(draft: Draft, crew: Sequence[WorkerState], verdict: Verdict | None) -> StopCause | None:
    running = draft.status.active_run is not None
    if running and attempts.has_succeeded(crew):
        return StopCause.FINISHED
    if draft.status.stand_down and not (running and verdict):
        return StopCause.STAND_DOWN
    if verdict:
        return StopCause.FAULT if _has_gathered(draft, crew, verdict) else None
    draft.remember(trouble_since=None)
    if running:
        return attempts.cause_to_stop(draft, crew)
    if stand_down.is_outdated(draft):
        return StopCause.UPDATE
    return StopCause.REINITIALIZE if stand_down.has_new_token(draft) else None


def _has_gathered(draft: Draft, crew: Sequence[WorkerState], verdict: Verdict) -> bool:
    """Stopping the others ends their part of the story, so first they get a moment to tell it."""
    since = draft.memory.trouble_since or draft.now
    draft.remember(trouble_since=since)
    if verdict.evidence is Evidence.OUTSIDE:
        # Nothing outranks a kill. News of pods and nodes comes in pieces, the best often last.
        return verdict.reason is Reason.RUNTIME_CRASHED or draft.due(since + _GATHER_SECONDS)
    if all(member.report and (member.report.fault or member.report.ended) for member in crew):
        return True
    return draft.due(since + (_GATHER_SECONDS if verdict.culprits else _GATHER_WITHOUT_A_CULPRIT))


def _carry_on(draft: Draft, crew: Sequence[WorkerState]) -> StopCause | None:
    if draft.status.active_run:
        attempts.pass_on_news(draft, crew, None)
        return None
    if draft.status.verified_epoch < draft.status.epoch:
        draft.hosts_ready = sum(map(verification.has_passed, crew))
        if draft.hosts_ready < len(crew):
            draft.waiting = _checking(draft)
            return _time_out(draft, crew, draft.launch.time)
        observed = verification.observe(draft, crew)
        if isinstance(observed, Verdict):
            return StopCause.FAULT
        verification.publish(draft, crew, observed)
    if not health.round_is_finished(draft, crew):
        return _time_out(draft, crew, draft.memory.round_since) if draft.memory.round_since else None

    run = queue.next_run(draft)
    is_free = health.review(draft, crew, may_begin_round=run is None)
    stand_down.review(draft)
    if draft.status.stand_down:
        return StopCause.STAND_DOWN
    if run and is_free and run.spec.start is Start.WARM:
        attempts.start(draft, run)
    return StopCause.MAKE_WAY if run and is_free and run.spec.start is Start.FRESH else None


def _checking(draft: Draft) -> Remark:
    return Remark("Checking", f"{draft.hosts_ready} of {draft.hosts} hosts have passed the checks.")


def _time_out(draft: Draft, crew: Sequence[WorkerState], since: float) -> StopCause | None:
    since = max(since, draft.snapshot.listening_since)
    if draft.pods.verified:
        # A system that is up is not taken down for silence: an agent out of touch may well have passed.
        if not all(member.in_contact for member in crew):
            return None
        since = max(since, *(member.heard.since for member in crew if member.heard))
    deadline = since + draft.spec.timeouts.initialize_seconds
    return StopCause.TIMEOUT if draft.due(deadline) else None


def _grace_seconds(draft: Draft, cause: StopCause, verdict: Verdict | None) -> int:
    if draft.status.active_run:
        return attempts.grace_seconds(draft, verdict)
    # jax.distributed.shutdown is a barrier, which a broken or unfinished world never passes.
    is_whole = draft.status.verified_epoch == draft.status.epoch and not verdict
    return draft.spec.timeouts.shutdown_seconds if is_whole and cause is not StopCause.TIMEOUT else 0


def _wind_up(
    draft: Draft, crew: Sequence[WorkerState], stopping: Stopping, verdict: Verdict | None
) -> StopCause | None:
    ended = all(member.stopped for member in crew)
    verdict = None if stopping.cause in _ON_PURPOSE else _best_verdict(draft, crew, stopping, verdict, ended)
    failed = verdict is not None and not attempts.is_programs_own(draft, verdict)
    if verdict and failed and (ended or verdict.evidence is not Evidence.VICTIM):
        recovery.record_verdict(draft, verdict)
    elif failed or stopping.cause is StopCause.TIMEOUT:
        recovery.begin(draft)
    if stopping.cause is StopCause.REINITIALIZE:
        reinitialize(draft)

    if not ended:
        attempts.pass_on_news(draft, crew, verdict)
        draft.waiting = Remark("Stopping", f"Stopping the processes of epoch {draft.status.epoch}.")
        _evict_the_unresponsive(draft, crew, stopping)
        return None
    if draft.status.active_run:
        attempts.finish(draft, crew, stopping.cause, verdict)
    draft.set(launch=None)
    if not all(member.surely_stopped for member in crew):
        # A process on a node that comes back would dial the coordinator with a rank that is still valid.
        draft.set_recovery(coordinator_moves=draft.status.recovery.coordinator_moves + 1)
    if verdict and failed and not draft.status.stand_down:
        recovery.escalate(draft, [member.culprit for member in verdict.culprits])
    return stopping.cause


def _best_verdict(
    draft: Draft, crew: Sequence[WorkerState], stopping: Stopping, verdict: Verdict | None, ended: bool
) -> Verdict | None:
    recorded = draft.status.last_failure
    if verdict and verdict.reason is Reason.POD_DELETED and recorded and recorded.epoch == draft.status.epoch:
        # That deletion is our own remedy for the silence.
        ours = recorded.reason == Reason.WORKER_UNRESPONSIVE
        return (
            replace(verdict, reason=Reason.WORKER_UNRESPONSIVE, message=recorded.message) if ours else verdict
        )
    if verdict and verdict.evidence is not Evidence.VICTIM:
        return verdict
    if stopping.cause is StopCause.TIMEOUT:
        # An agent tells how far it had come when it confirms the order to stop.
        if not ended and not draft.due(stopping.time + _GATHER_WITHOUT_A_CULPRIT):
            return None
        was_up = draft.status.verified_epoch == draft.status.epoch
        reason = Reason.WORKER_UNRESPONSIVE if was_up else Reason.INITIALIZATION_TIMED_OUT
        return blame.verdict_on_timeout(crew, reason, draft.spec.timeouts.initialize_seconds)
    if stopping.cause is not StopCause.FAULT:
        return None
    if verdict is None and not draft.status.active_run and all(map(verification.has_passed, crew)):
        observed = verification.observe(draft, crew)
        verdict = observed if isinstance(observed, Verdict) else None
    if verdict is None and ended:
        # The evidence has gone again, as when a lost node returns.
        message = f"The epoch was stopped for a fault that has since gone away. {blame.NOBODY}"
        return Verdict(Reason.NODE_LOST, Evidence.VICTIM, message)
    return verdict


def reinitialize(draft: Draft) -> None:
    if stand_down.has_new_token(draft) and draft.status.pods:
        if draft.pods.verified:
            message = "Initializing again: all device memory and in-memory caches are lost."
            draft.say("DeviceStateLost", message, warning=True)
        draft.set_pods(verified=False)
        draft.set_recovery(attempts=0, since=None, not_before=None, avoided=())
        draft.set(idle_since=None)
    draft.set(initialize_token=draft.spec.initialize_token)


def _evict_the_unresponsive(draft: Draft, crew: Sequence[WorkerState], stopping: Stopping) -> None:
    """When an agent cannot end its processes, the kubelet can."""
    overdue = draft.due(stopping.time + stopping.grace_seconds + SILENCE_SECONDS)
    for member in crew:
        if not member.stopped and (member.silent or overdue) and member.pod and not member.pod.leaving:
            draft.deletions.append(member.pod)
