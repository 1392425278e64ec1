"""Keeps the spares placed, checked and set up, each in epochs of its own that the members never notice.

In between a spare has no process, so it can join the next epoch at once.
"""

import itertools
from collections.abc import Sequence

from tpusystem.api.system_status import Spare, StopCause
from tpusystem.model.orders import Order
from tpusystem.model.reports import MESSAGE_LIMIT, Reason
from tpusystem_operator.decisions.diagnosis import postmortem
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.epochs import beginning, ending, running
from tpusystem_operator.decisions.outputs.orders import is_prepared, orders_for
from tpusystem_operator.decisions.pods import arrival, recovery, repair, replacement
from tpusystem_operator.decisions.slices import fitness
from tpusystem_operator.decisions.spares.spare_draft import SpareDraft
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState, observe_workers
from tpusystem_operator.reasons import EventReason, Remark, SystemReason


def match_count(draft: Draft) -> None:
    """A spec with a mistake in it leaves them as they are."""
    if not draft.status.pods or draft.status.stand_down or draft.resolved.size is None:
        return
    spares = list(draft.status.spares or ())
    count = draft.max_slices - draft.size.slices + (0 if draft.pods.queue else draft.spec.spare_slices)
    if len(spares) > count:
        kept = sorted(fitness.spares(draft), key=lambda one: -one.fitness)[:count]
        spares = [spare for spare in spares if spare.id in {one.identity for one in kept}]
    used = {*draft.status.member_ids, *(spare.id for spare in spares)}
    unused = (number for number in itertools.count() if number not in used)
    for identity in itertools.islice(unused, count - len(spares)):
        # An earlier spare of this identity may have left pods.
        replacement.rename_slice(draft, identity)
        spares.append(Spare(id=identity))
    draft.set(spares=tuple(sorted(spares, key=lambda spare: spare.id)) or None)
    draft.remember(
        spares={key: own for key, own in draft.memory.spares.items() if key in draft.pods_by_spare}
    )


def supervise(draft: SpareDraft) -> None:
    if not draft.deadlines.agents_are_back:
        return
    _catch_up_with_agents(draft)
    if draft.status.launch:
        _supervise_epoch(draft, observe_workers(draft))
    if not draft.status.launch:
        _prepare_next_epoch(draft)


def orders_of(draft: SpareDraft, workers: Sequence[WorkerState]) -> dict[str, Order]:
    if not draft.status.launch:
        return {}
    is_verified = draft.status.verified_epoch == draft.status.epoch and not draft.launch.stopping
    return orders_for(draft, workers, draft.set_up if is_verified and _lacks_set_up(draft) else None)


def _catch_up_with_agents(draft: SpareDraft) -> None:
    """After a restore. A spare's epoch holds nothing worth adopting, and the next one ends it."""
    launch = draft.status.launch
    reports = [report for slot in draft.slots if (report := arrival.report_of(draft, slot.pod))]
    epoch = max([draft.status.epoch, *(report.epoch for report in reports)])
    if launch:
        is_unknown = not launch.stopping and any(one.epoch == epoch and one.stopping for one in reports)
    else:
        is_unknown = not all(report.ended for report in reports)
    if is_unknown or epoch > draft.status.epoch:
        draft.set(epoch=epoch, launch=None)
        draft.set_pods(verified=False)


def _supervise_epoch(draft: SpareDraft, workers: Sequence[WorkerState]) -> None:
    draft.memory = draft.memory.for_epoch(draft.status.epoch)
    verdict = postmortem.verdict_on(workers, is_run=False)
    if not draft.launch.stopping:
        draft.remember(trouble_since=(draft.memory.trouble_since or draft.now) if verdict else None)
        if verdict:
            _heed(draft, workers, verdict)
        else:
            _advance(draft, workers)
    if draft.launch.stopping:
        ending.advance(draft, workers, draft.launch.stopping, verdict)


def _heed(draft: SpareDraft, workers: Sequence[WorkerState], verdict: Verdict) -> None:
    if verdict.reason is Reason.START_FAILED:
        # That says nothing against its chips.
        message = as_line(verdict.message, MESSAGE_LIMIT)
        draft.set_spare(set_up_for=next(iter(_given(workers)), None), setup_failure=message)
        draft.add_event(EventReason.SPARE_FAILED, f"The run could not be set up. {message}", warning=True)
        running.stop(draft, StopCause.UPDATE, verdict)
    elif running.has_all_evidence(draft, workers, verdict):
        running.stop(draft, StopCause.FAULT, verdict)


def _advance(draft: SpareDraft, workers: Sequence[WorkerState]) -> None:
    if draft.status.verified_epoch != draft.status.epoch:
        running.verify(draft, workers)
        if draft.status.verified_epoch == draft.status.epoch:
            draft.set_spare(checked_at=draft.now)
    if draft.launch.stopping:
        return
    if draft.may_be_needed and draft.pods.verified:
        running.stop(draft, StopCause.UPDATE)
    elif draft.status.verified_epoch == draft.status.epoch:
        program = draft.set_up
        is_current = program is not None and _given(workers) <= {program.uid}
        if program and is_current and all(map(is_prepared, workers)):
            draft.set_spare(set_up_for=program.uid, setup_failure=None)
        if not (is_current and _lacks_set_up(draft)):
            running.stop(draft, StopCause.UPDATE)


def _given(workers: Sequence[WorkerState]) -> set[str]:
    return {worker.report.attempt.uid for worker in workers if worker.report and worker.report.attempt}


def _lacks_set_up(draft: SpareDraft) -> bool:
    return draft.set_up is not None and draft.spare.set_up_for != draft.set_up.uid


def _prepare_next_epoch(draft: SpareDraft) -> None:
    recovery.forget_expired(draft)
    not_before = draft.status.recovery.not_before
    is_pausing = not_before is not None and not draft.deadlines.passed(deadlines.BACK_OFF, not_before)
    if not is_pausing:
        arrival.fail_unfit_pods(draft)
    _leave_nodes_that_are_going(draft)
    repair.update_pods(draft)
    arrival.await_workers(draft)
    if draft.unplaced and draft.resolved.spec_hash != draft.pods.spec_hash:
        _wait_for_the_edit(draft)
    if draft.spare.setup_failure and (draft.set_up is None or _lacks_set_up(draft)):
        draft.set_spare(set_up_for=None, setup_failure=None)
    if draft.unplaced or draft.waiting:
        return
    if is_pausing:
        draft.waiting = Remark(SystemReason.BACKING_OFF, "Pausing before it is checked again.")
    elif not draft.pods.verified or (draft.members_are_steady and _lacks_set_up(draft)):
        beginning.begin(draft, None)
    elif draft.members_are_steady and _check_is_due(draft):
        if draft.spare.setup_failure:
            draft.set_spare(set_up_for=None, setup_failure=None)
        beginning.begin(draft, None)


def _wait_for_the_edit(draft: SpareDraft) -> None:
    """Until then it can get no pod and no pool, and a part of a slice would only block one."""
    has_pool = bool(draft.status.member_pools)
    if all(slot.pod for slot in draft.slots) and (has_pool or not draft.status.takes_whole_pools):
        return
    if has_pool or any(slot.pod for slot in draft.slots):
        replacement.leave_pool(draft, 0)
    draft.unplaced = Remark(
        SystemReason.SPARES_MISSING, "It gets pods once the spec's edit has taken effect."
    )


def _leave_nodes_that_are_going(draft: SpareDraft) -> None:
    nodes = (draft.snapshot.nodes.get(slot.pod.node) for slot in draft.slots if slot.pod and slot.pod.node)
    if going := next((node for node in nodes if node and (node.in_maintenance or node.shutting_down)), None):
        draft.add_event(EventReason.MOVING, f"Its node {going.name} is being taken down.", warning=True)
        if not draft.status.takes_whole_pools:
            # Or the scheduler could put it back there.
            recovery.avoid(draft, node=going.name)
        replacement.leave_pool(draft, 0)


def _check_is_due(draft: SpareDraft) -> bool:
    interval = draft.spec.checks.interval_seconds
    since = draft.spare.checked_at or 0
    return interval > 0 and draft.deadlines.passed(deadlines.CHECK_INTERVAL, since, interval)
