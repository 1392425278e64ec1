"""Supervises the spares. Each is checked and set up in epochs of its own, which the members never notice.

Between those epochs a spare has no process, so it can join the members' next epoch at once.
"""

import itertools
from collections.abc import Sequence

from tpusystem.api.system_status import Spare, StopCause
from tpusystem.model.orders import Order
from tpusystem.model.reports import MESSAGE_LIMIT, Reason
from tpusystem_operator.decisions.checks import deep, rounds, verification
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.epochs import agent_updates, beginning, current, restore, running
from tpusystem_operator.decisions.outputs.orders import orders_for
from tpusystem_operator.decisions.pods import (
    arrival,
    bad_hardware,
    recovery,
    repair,
    replacement,
    slice_claims,
)
from tpusystem_operator.decisions.slices import fitness, set_up
from tpusystem_operator.decisions.spares.spare_draft import SpareDraft
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import report_of
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState, observe_workers
from tpusystem_operator.reasons import EventReason, Remark, SystemReason


def supervise_all(members: Draft) -> list[SpareDraft]:
    """Writes each spare's status into `members`. Their pods and orders follow from the returned drafts."""
    _match_count(members)
    if not (members.status.spares and members.status.pods) or members.status.stand_down:
        return []
    program, drafts = set_up.program_for(members), []
    for spare in members.status.spares:
        drafts.append(draft := SpareDraft(members, spare, program))
        draft.merge_into(members, _supervise(draft))
    return drafts


def orders_of(draft: SpareDraft, workers: Sequence[WorkerState]) -> dict[str, Order]:
    if not draft.status.launch:
        return agent_updates.orders(draft)
    is_verified = draft.epoch_is_verified and not (draft.stopping or draft.launch.deep_check)
    return orders_for(draft, workers, draft.set_up if is_verified and _lacks_set_up(draft) else None)


def _match_count(draft: Draft) -> None:
    """Adds or drops spares to match the spec. A spec with a mistake in it leaves them as they are."""
    if not draft.status.pods or draft.status.stand_down or draft.resolved.size is None:
        return
    spares = list(draft.status.spares or ())
    count = draft.max_slices - draft.size.slices + (0 if draft.pods.queue else draft.spec.spare_slices)
    if len(spares) > count:
        kept = sorted(fitness.spares(draft), key=lambda one: -one.fitness)[:count]
        spares = [spare for spare in spares if spare.id in {one.slice_id for one in kept}]
    used = {*draft.status.member_ids, *(spare.id for spare in spares)}
    unused = (number for number in itertools.count() if number not in used)
    for slice_id in itertools.islice(unused, count - len(spares)):
        # An earlier spare with this id may have left pods.
        replacement.rename_slice(draft, slice_id)
        spares.append(Spare(id=slice_id))
    draft.set(spares=tuple(sorted(spares, key=lambda spare: spare.id)) or None)
    draft.remember(
        spares={key: own for key, own in draft.memory.spares.items() if key in draft.pods_by_spare}
    )


def _supervise(draft: SpareDraft) -> SystemProgress:
    progress = SystemProgress()
    if not draft.deadlines.agents_are_back:
        return progress
    _catch_up_with_agents(draft)
    slice_claims.note_states(draft)
    if draft.status.launch:
        progress = current.supervise(draft, observe_workers(draft), _advance)
    return progress if draft.status.launch else _prepare_next_epoch(draft)


def _catch_up_with_agents(draft: SpareDraft) -> None:
    """After a restore, a spare's unknown epoch is not adopted. Its next epoch ends it."""
    launch = draft.status.launch
    reports = [report for slot in draft.slots if (report := report_of(draft, slot.pod))]
    epoch = max([draft.status.epoch, *(report.epoch for report in reports)])
    if launch:
        is_unknown = not launch.stopping and any(one.epoch == epoch and one.stopping for one in reports)
    else:
        is_unknown = not all(report.ended for report in reports)
    if is_unknown or epoch > draft.status.epoch:
        draft.set(epoch=epoch, launch=None)
        draft.set_pods(verified=False)


def _handle_failure(draft: SpareDraft, workers: Sequence[WorkerState], verdict: Verdict) -> None:
    if verdict.reason is Reason.START_FAILED:
        # A failed set-up is no fault of the spare's chips.
        message = as_line(verdict.message, MESSAGE_LIMIT)
        draft.set_spare(set_up_for=next(iter(_program_uids(workers)), None), setup_failure=message)
        draft.add_event(EventReason.SPARE_FAILED, f"The run could not be set up. {message}", warning=True)
        running.stop(draft, StopCause.UPDATE, verdict)
    elif running.has_all_evidence(draft, workers, verdict):
        running.stop(draft, StopCause.FAULT, verdict)


def _advance(draft: SpareDraft, workers: Sequence[WorkerState], verdict: Verdict | None) -> SystemProgress:
    if verdict:
        _handle_failure(draft, workers, verdict)
        return SystemProgress()
    was_verified = draft.epoch_is_verified
    progress = running.verify(draft, workers)
    if draft.epoch_is_verified and not was_verified:
        draft.set_spare(checked_at=draft.now)
    if not draft.stopping:
        _stop_when_done(draft, workers)
    return progress


def _stop_when_done(draft: SpareDraft, workers: Sequence[WorkerState]) -> None:
    if draft.launch.deep_check:
        running.follow_deep_check(draft, workers, must_give_way=draft.may_be_needed)
    elif draft.may_be_needed and draft.pods.verified:
        running.stop(draft, StopCause.UPDATE)
    elif draft.epoch_is_verified and _wants_a_deep_check(draft) and not _program_uids(workers):
        deep.begin_if_wanted(draft)
    elif draft.epoch_is_verified:
        program = draft.set_up
        is_current = program is not None and _program_uids(workers) <= {program.uid}
        if program and is_current and all(worker.is_prepared for worker in workers):
            draft.set_spare(set_up_for=program.uid, setup_failure=None)
        if not (is_current and _lacks_set_up(draft)):
            running.stop(draft, StopCause.UPDATE)


def _wants_a_deep_check(draft: SpareDraft) -> bool:
    return draft.members_are_steady and not _lacks_set_up(draft) and deep.is_due(draft)


def _program_uids(workers: Sequence[WorkerState]) -> set[str]:
    return {worker.attempt.uid for worker in workers if worker.attempt}


def _lacks_set_up(draft: SpareDraft) -> bool:
    return draft.set_up is not None and draft.spare.set_up_for != draft.set_up.uid


def _prepare_next_epoch(draft: SpareDraft) -> SystemProgress:
    recovery.forget_expired(draft)
    is_backing_off = recovery.is_backing_off(draft)
    if not is_backing_off:
        arrival.fail_unfit_pods(draft)
    _leave_nodes_that_are_going(draft)
    bad_hardware.leave(draft, replaceable=0)
    repair.update_pods(draft)
    progress = arrival.await_workers(draft)
    if draft.spare.setup_failure and (draft.set_up is None or _lacks_set_up(draft)):
        draft.set_spare(set_up_for=None, setup_failure=None)
    if progress.unplaced and not draft.pods_match_spec and _is_incomplete(draft):
        return _wait_for_the_edit(draft)
    if progress.obstacle:
        return progress
    if is_backing_off:
        return SystemProgress(waiting=Remark(SystemReason.BACKING_OFF, "Pausing before it is checked again."))
    # An epoch that status does not know of can only be ended by the next one.
    if not restore.has_unknown_epoch(draft) and (updating := agent_updates.reason_to_wait(draft)):
        return SystemProgress(waiting=updating)
    if draft.pods.verified and not (draft.members_are_steady and _lacks_set_up(draft)):
        is_due = rounds.is_due(draft, draft.spare.checked_at) or _wants_a_deep_check(draft)
        if not (draft.members_are_steady and is_due):
            return progress
        # The periodic check also tries a failed set-up again.
        if draft.spare.setup_failure:
            draft.set_spare(set_up_for=None, setup_failure=None)
    beginning.begin(draft, None)
    return verification.progress(draft, hosts_passed=0)


def _is_incomplete(draft: SpareDraft) -> bool:
    lacks_pool = draft.status.takes_whole_pools and not draft.status.member_pools
    return lacks_pool or not all(slot.pod for slot in draft.slots)


def _wait_for_the_edit(draft: SpareDraft) -> SystemProgress:
    """The spare can get no pod or pool until then, and part of a slice would only block a pool."""
    if draft.status.member_pools or any(slot.pod for slot in draft.slots):
        replacement.leave_pool(draft, 0)
    message = "It gets pods once the spec's edit has taken effect."
    return SystemProgress(unplaced=Remark(SystemReason.SPARES_MISSING, message))


def _leave_nodes_that_are_going(draft: SpareDraft) -> None:
    nodes = (draft.snapshot.nodes.get(slot.pod.node) for slot in draft.slots if slot.pod and slot.pod.node)
    if going := next((node for node in nodes if node and node.is_going_down), None):
        draft.add_event(EventReason.MOVING, f"Its node {going.name} is being taken down.", warning=True)
        if not draft.status.takes_whole_pools:
            # Otherwise the scheduler could put the pod on that node again.
            recovery.avoid(draft, node=going.name)
        replacement.leave_pool(draft, 0)
