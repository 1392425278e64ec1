"""The one function that takes a snapshot of a system and says what to do next."""

from collections.abc import Collection, Mapping, Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.system_status import StopCause
from tpusystem.model.orders import Order
from tpusystem_operator.decisions.checks import rounds
from tpusystem_operator.decisions.diagnosis import postmortem
from tpusystem_operator.decisions.epochs import beginning, ending, restore, running
from tpusystem_operator.decisions.inspection import stacks, surveys
from tpusystem_operator.decisions.outputs import availability, chip_time, pacing, status_writes, summary
from tpusystem_operator.decisions.outputs.orders import orders_for
from tpusystem_operator.decisions.outputs.pod_changes import pod_changes, with_those_of_spares
from tpusystem_operator.decisions.pods import arrival, edits, recovery, repair, shutdown
from tpusystem_operator.decisions.runs import held_outputs, queue, unbinding, unbound, unwritten, waiting
from tpusystem_operator.decisions.slices import members, set_up, sizes
from tpusystem_operator.decisions.spares import supervision
from tpusystem_operator.decisions.spares.spare_draft import SpareDraft
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.decisions.state.snapshot import Decision, PodChanges, Snapshot
from tpusystem_operator.decisions.state.workers import WorkerState, observe_workers
from tpusystem_operator.dispatch.availability import Availability
from tpusystem_operator.reasons import EventReason, Remark, SystemReason


def decide(snapshot: Snapshot) -> Decision:
    draft = Draft(snapshot)
    unwritten.apply_results(draft)
    restore.catch_up(draft)
    held_outputs.update(draft)
    queue.expire_runs(draft, draft.status.active_run)
    queue.refuse_what_agents_would_ignore(draft)
    queue.refuse_impossible_sizes(draft)
    shutdown.update(draft)

    workers = observe_workers(draft)
    if draft.status.launch:
        _supervise_epoch(draft, workers)
        held_outputs.update(draft)
    if not draft.status.launch:
        _prepare_next_epoch(draft)
        held_outputs.update(draft)
        workers = observe_workers(draft)
    spare_drafts = _supervise_spares(draft)
    stacks.answer_request(draft, workers)
    surveys.update(draft, workers)
    unbinding.release_runs(draft)
    sizes.publish_least(draft)
    shutdown.note_idleness(draft)
    held_outputs.announce(draft, shutdown.what_waits_for_outputs(draft))
    availability.note_readiness(draft)
    chip_time.update(draft)
    summary.write_summary(draft, workers)
    waiting.explain_queue(draft, workers)
    unwritten.keep_results(draft)

    # From here on status is final, and pods and orders follow from it.
    pods, orders = _pods_and_orders(draft, workers, spare_drafts)
    pacing.note_release(draft, pods)
    for pod in pods.reclaims[:1]:
        draft.add_event(
            EventReason.POD_RECLAIMED, f"Giving the pod {pod.name} its labels and its owner back."
        )
    delete_system = shutdown.is_disposable(draft)
    available, offered = availability.of_system(draft), snapshot.run_offer and snapshot.run_offer.run
    status_writes.hold_back_mere_progress(draft)
    return Decision(
        run_writes=list(draft.run_writes.values()),
        status=draft.status,
        orders=orders,
        pods=pods,
        expired_runs=draft.expired_runs,
        delete_system=delete_system,
        events=draft.events,
        memory=draft.memory,
        wake_at=draft.deadlines.next_at,
        availability=available,
        bound_run=offered if offered and offered.metadata.uid in draft.runs else None,
    )


def decide_without_system(
    name: str,
    runs: Sequence[TPURun],
    now: float,
    unwritable_runs: Collection[str] = (),
    former_systems: Collection[str] = (),
) -> Decision:
    """For runs whose system does not exist, or is being deleted."""
    draft = RunsDraft(now, runs, unwritable_runs)
    held_outputs.lose_all(draft, name)
    queue.expire_runs(draft, None)
    unbinding.release_all(draft, former_systems)
    waiting.explain_missing_system(draft, name)
    return _about_runs(draft)


def decide_for_unbound(run: TPURun, systems: Mapping[str, Availability], now: float) -> Decision:
    """For a run that has a selector and no system. Only a system's own decision starts it."""
    draft = RunsDraft(now, [run], ())
    queue.expire_runs(draft, None)
    if not draft.status_of(run).finished:
        waiting.explain(draft, run, unbound.why_it_waits(run, systems))
    return _about_runs(draft)


def _about_runs(draft: RunsDraft) -> Decision:
    return Decision(
        run_writes=list(draft.run_writes.values()),
        expired_runs=draft.expired_runs,
        events=draft.events,
        wake_at=draft.deadlines.next_at,
    )


def _supervise_spares(draft: Draft) -> list[SpareDraft]:
    supervision.match_count(draft)
    if not (draft.status.spares and draft.status.pods) or draft.status.stand_down:
        return []
    program, drafts = set_up.program_for(draft), []
    for spare in draft.status.spares:
        drafts.append(own := SpareDraft(draft, spare, program))
        supervision.supervise(own)
        own.hand_back(draft)
    return drafts


def _pods_and_orders(
    draft: Draft, workers: Sequence[WorkerState], spare_drafts: Sequence[SpareDraft]
) -> tuple[PodChanges, dict[str, Order]]:
    pods, of_spares = pod_changes(draft, workers), []
    orders = orders_for(draft, workers) if draft.status.launch else {}
    for own in spare_drafts:
        its_workers = observe_workers(own)
        of_spares.append(pod_changes(own, its_workers))
        orders |= supervision.orders_of(own, its_workers)
    return pacing.paced(draft, with_those_of_spares(draft, pods, of_spares) if of_spares else pods), orders


def _supervise_epoch(draft: Draft, workers: Sequence[WorkerState]) -> None:
    draft.memory = draft.memory.for_epoch(draft.status.epoch)
    if not draft.deadlines.agents_are_back:
        # Until all have told what happened meanwhile, any verdict or outcome would be a guess.
        draft.waiting = Remark(SystemReason.WAITING_FOR_AGENTS, "Waiting for the agents to reconnect.")
        return
    verdict = postmortem.verdict_on(workers, is_run=draft.status.active_run is not None)
    if not draft.launch.stopping:
        running.advance(draft, workers, verdict)
    if draft.launch.stopping:
        ending.advance(draft, workers, draft.launch.stopping, verdict)


def _prepare_next_epoch(draft: Draft) -> None:
    if not draft.status.stand_down:
        edits.apply_token(draft)
        if shutdown.edit_waits_for_outputs(draft):
            return
        edits.apply_spec(draft)
    if not draft.status.stand_down:
        # A run may have ended in this very pass, and the next must not take its place.
        shutdown.release_if_due(draft)
    if draft.status.pods and not draft.status.stand_down:
        recovery.forget_expired(draft)
        arrival.fail_unfit_pods(draft)
    if draft.status.pods and not draft.status.stand_down:
        repair.update_pods(draft)
    if draft.status.pods and not draft.status.stand_down:
        members.update(draft)
    if draft.status.pods and not draft.status.stand_down:
        arrival.await_workers(draft)
        if draft.unplaced or draft.waiting:
            edits.drop_unfinishable_pods(draft)
        else:
            _begin_epoch(draft)
    if draft.status.stand_down:
        shutdown.release_pods(draft)


def _begin_epoch(draft: Draft) -> None:
    not_before = draft.status.recovery.not_before
    if restore.has_unknown_epoch(draft):
        restore.adopt_epoch(draft)
    elif draft.size.slices not in sizes.wanted(draft):
        draft.waiting = Remark(SystemReason.STARTING, "Waiting for the other slices to end their own checks.")
    elif not_before and not draft.deadlines.passed(deadlines.BACK_OFF, not_before):
        message = f"Pausing before attempt {draft.status.recovery.attempts + 1}."
        draft.waiting = Remark(SystemReason.BACKING_OFF, message)
    else:
        run = queue.next_run(draft)
        is_fresh = run is not None and run.spec.start.opens_the_chips
        beginning.begin(draft, run if is_fresh and _needs_no_checks(draft) else None)


def _needs_no_checks(draft: Draft) -> bool:
    """The chips have just passed the checks, or carried a run to its end, and no check is due."""
    if not draft.pods.verified or rounds.unanswered_request(draft):
        return False
    if draft.ended_by is StopCause.FINISHED:
        return not rounds.is_overdue(draft)
    return draft.ended_by is StopCause.MAKE_WAY
