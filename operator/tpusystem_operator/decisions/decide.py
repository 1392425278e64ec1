"""The one function that takes a snapshot of a system and says what to do next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tpusystem.api.queue import is_held_back
from tpusystem.api.run import TPURun
from tpusystem.model.orders import Order
from tpusystem_operator.channels import Settings
from tpusystem_operator.decisions.epochs import agent_updates, current, preparation, restore, running
from tpusystem_operator.decisions.inspection import stacks, surveys
from tpusystem_operator.decisions.outputs import availability, chip_time, pacing, status_writes, summary
from tpusystem_operator.decisions.outputs.orders import orders_for
from tpusystem_operator.decisions.outputs.pod_changes import merged_with_spares, pod_changes
from tpusystem_operator.decisions.pods import bad_hardware, incidents, shutdown, slice_claims
from tpusystem_operator.decisions.runs import (
    held_outputs,
    notifying,
    pipelines,
    queue,
    resuming,
    serving,
    unbinding,
    unbound,
    unwritten,
    waiting,
)
from tpusystem_operator.decisions.slices import sizes
from tpusystem_operator.decisions.spares import supervision
from tpusystem_operator.decisions.spares.spare_draft import SpareDraft
from tpusystem_operator.decisions.state.decision import Decision, PodChanges
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.decisions.state.snapshot import Neighbours, Snapshot
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.workers import WorkerState, observe_workers
from tpusystem_operator.dispatch.availability import Availability
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.run_index import RunIndex


@dataclass(frozen=True)
class _Members:
    """The member slices, once their epoch has been advanced."""

    workers: Sequence[WorkerState]
    progress: SystemProgress


def decide(snapshot: Snapshot) -> Decision:
    draft = Draft(snapshot)
    _catch_up(draft)
    _prune_queue(draft)
    shutdown.update(draft)
    members = _advance_members(draft)
    spares = supervision.supervise_all(draft)
    _answer_requests(draft, members.workers)
    unbinding.unbind_runs(draft, is_unplaced=members.progress.unplaced is not None)
    _complete_status(draft, members)
    return _conclude(draft, members, spares)


def decide_without_system(
    name: str,
    runs: Sequence[TPURun],
    now: float,
    unwritable_runs: Collection[str],
    former_systems: Collection[str],
    index: RunIndex,
    channels: Settings,
) -> Decision:
    """For runs whose system does not exist, or is being deleted."""
    draft = RunsDraft(now, runs, unwritable_runs, index)
    held_outputs.lose_all(draft, name)
    queue.expire_runs(draft, None)
    pipelines.advance(draft, None)
    unbinding.unbind_all(draft, former_systems)
    waiting.explain_missing_system(draft, name)
    notifying.choose_channels(draft, channels)
    return _about_runs(draft)


def decide_for_unbound(
    run: TPURun,
    systems: Mapping[str, Availability],
    now: float,
    neighbours: Neighbours,
    index: RunIndex,
    channels: Settings,
) -> Decision:
    """For a run that has a selector and no system. Only a system's own decision starts it."""
    draft = RunsDraft(now, [run], (), index)
    queue.expire_runs(draft, None)
    pipelines.advance(draft, None)
    resuming.take_over(draft, None, neighbours)
    if not ((status := draft.status_of(run)).finished or is_held_back(run.spec, status)):
        waiting.explain(draft, run, unbound.why_it_waits(run, systems))
    notifying.choose_channels(draft, channels)
    return _about_runs(draft)


def decide_for_service(run: TPURun, refusal: str | None, now: float, channels: Settings) -> Decision:
    """For a run that may start once it has its Service."""
    draft = RunsDraft(now, [run], (), RunIndex())
    serving.note_service(draft, run, refusal)
    notifying.choose_channels(draft, channels)
    return _about_runs(draft)


def _catch_up(draft: Draft) -> None:
    """Brings status in line with what the runs, the pods and the agents already know."""
    unwritten.apply_results(draft)
    restore.catch_up(draft)
    slice_claims.note_states(draft)
    incidents.forget_filed(draft)
    held_outputs.update(draft)


def _prune_queue(draft: Draft) -> None:
    queue.expire_runs(draft, draft.status.active_run)
    queue.refuse_what_agents_would_ignore(draft)
    queue.refuse_impossible_sizes(draft)
    pipelines.advance(draft, draft.status.active_run)
    resuming.take_over(draft, draft.status.active_run, draft.snapshot.neighbours)


def _advance_members(draft: Draft) -> _Members:
    """One pass can end an epoch and begin the next. Either changes which outputs are held."""
    workers, progress = observe_workers(draft), SystemProgress()
    if draft.status.launch:
        progress = current.supervise(draft, workers, running.advance)
        held_outputs.update(draft)
    if not draft.status.launch:
        progress = preparation.prepare(draft, progress.ended_by)
        held_outputs.update(draft)
        workers = observe_workers(draft)
    return _Members(workers, progress)


def _answer_requests(draft: Draft, workers: Sequence[WorkerState]) -> None:
    stacks.answer_request(draft, workers)
    surveys.update(draft, workers)


def _complete_status(draft: Draft, members: _Members) -> None:
    """Writes the parts of the system's and the runs' status that sum up the earlier steps."""
    sizes.publish_min_slices(draft)
    bad_hardware.publish_suspects(draft)
    shutdown.note_idleness(draft)
    held_outputs.announce(draft, shutdown.what_waits_for_outputs(draft))
    availability.note_readiness(draft, members.progress.can_start_run)
    chip_time.update(draft)
    summary.write_summary(draft, members.workers, members.progress)
    waiting.explain_queue(draft, members.workers)
    notifying.choose_channels(draft, draft.snapshot.defaults.notifications)
    unwritten.keep_results(draft)


def _conclude(draft: Draft, members: _Members, spares: Sequence[SpareDraft]) -> Decision:
    """Status is final by now, and the pods and the orders follow from it."""
    pods, orders = _pods_and_orders(draft, members.workers, spares)
    pacing.note_queued_pods(draft, pods)
    for pod in pods.reclaims[:1]:
        message = f"Giving the pod {pod.name} its labels and its owner back."
        draft.add_event(EventReason.POD_RECLAIMED, message)
    delete_system = shutdown.is_disposable(draft)
    available = availability.of_system(draft, members.progress.can_start_run)
    offer = draft.snapshot.run_offer
    new_slices, unwanted_slices = slice_claims.to_create(draft), slice_claims.to_delete(draft)
    status_writes.delay_minor_changes(draft)
    return replace(
        _about_runs(draft),
        status=draft.status,
        orders=orders,
        pods=pods,
        new_slices=new_slices,
        unwanted_slices=unwanted_slices,
        delete_system=delete_system,
        memory=draft.memory,
        availability=available,
        bound_run=offer.run if offer and offer.run.metadata.uid in draft.runs else None,
    )


def _pods_and_orders(
    draft: Draft, workers: Sequence[WorkerState], spares: Sequence[SpareDraft]
) -> tuple[PodChanges, dict[str, Order]]:
    pods, of_spares = pod_changes(draft, workers), []
    if draft.status.launch:
        orders = orders_for(draft, workers)
    else:
        orders = {} if restore.has_unknown_epoch(draft) else agent_updates.orders(draft)
    for spare in spares:
        its_workers = observe_workers(spare)
        of_spares.append(pod_changes(spare, its_workers))
        orders |= supervision.orders_of(spare, its_workers)
    return pacing.paced(draft, merged_with_spares(draft, pods, of_spares) if of_spares else pods), orders


def _about_runs(draft: RunsDraft) -> Decision:
    return Decision(
        run_writes=list(draft.run_writes.values()),
        expired_runs=draft.expired_runs,
        events=draft.events,
        wake_at=draft.deadlines.next_at,
    )
