"""Recovers from a failure: first restarts in place, then moves to other nodes, and then gives up."""

from collections.abc import Sequence

from tpusystem.api.common import Culprit
from tpusystem.api.system_status import Avoided, Failure, NodeFailure, StandDownCause
from tpusystem.model import cubes
from tpusystem.model.reports import OUTPUT_LIMIT, STACK_LIMIT, Reason
from tpusystem_operator import kueue
from tpusystem_operator.decisions.checks.rounds import publish_failed_check
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS, Verdict
from tpusystem_operator.decisions.pods import incidents, replacement, shutdown
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.state import deadlines, gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_text
from tpusystem_operator.reasons import EventReason

AVOID_SECONDS = 600
ATTEMPTS_IN_PLACE = 2
FAILURES_OF_A_NODE = 3
FAILURE_WINDOW_SECONDS = 24 * 3600

_FIRST_PAUSE = 5
_LONGEST_PAUSE = 300
_NODE_TAKEN = (Reason.PREEMPTED, Reason.MAINTENANCE)
_UNRECOVERABLE = (Reason.PYTHON_MISSING, Reason.JAX_MISSING)
_NOT_THE_NODES_FAULT = (Reason.POD_DELETED, Reason.JAX_MISSING)
_HANGS = (Reason.WORKER_UNRESPONSIVE, Reason.INITIALIZATION_TIMED_OUT, Reason.HOST_STUCK)


def record_verdict(draft: Draft, verdict: Verdict) -> None:
    report = verdict.culprits[0].report if verdict.culprits else None
    record(
        draft,
        verdict.reason,
        verdict.message,
        [worker.culprit for worker in verdict.culprits],
        output=verdict.fault.output if verdict.fault else "",
        stack=report.stack if report and verdict.reason in _HANGS else "",
    )
    if verdict.fault and verdict.fault.check:
        publish_failed_check(draft, verdict.fault.check)


def record(
    draft: Draft, reason: Reason, message: str, culprits: Sequence[Culprit], output: str = "", stack: str = ""
) -> None:
    """Better evidence for the same epoch may revise this until the epoch has ended."""
    launch = draft.status.launch
    failure = Failure(
        reason=reason.value,
        message=as_text(message, OUTPUT_LIMIT),
        epoch=draft.status.epoch,
        time=launch.stopping.time if launch and launch.stopping else draft.now,
        culprits=tuple(culprits[:MOST_CULPRITS]),
        output=as_text(output, OUTPUT_LIMIT) or None,
        stack=as_text(stack, STACK_LIMIT) or None,
    )
    draft.set(last_failure=failure)
    begin(draft)


def begin(draft: Draft) -> None:
    draft.set_pods(verified=False)
    draft.set(idle_since=None)
    draft.set_recovery(since=draft.status.recovery.since or draft.now)


def escalate(
    draft: Draft, culprits: Sequence[Culprit], replaceable: int = 0, was_a_run: bool = False
) -> None:
    """Acts on `lastFailure`, once the epoch that it ended has no process left.

    `replaceable` is how many slices can go at once, because there are spares or the run can do without them.
    """
    failure = draft.status.last_failure
    assert failure
    reason = Reason(failure.reason)
    draft.add_event(reason, failure.message, warning=True)
    if reason in _NODE_TAKEN:
        _leave_taken_nodes(draft, culprits)
        return
    incidents.add_for_failure(draft, failure, culprits, was_a_run)
    # A Slice is never repaired, so there is nothing to try in place.
    lost = [index for index, entry in enumerate(draft.slices) if gke_slices.why_lost(draft, entry)]
    if draft.status.forms_slices and (lost or reason is Reason.NODE_LOST):
        _leave_slices(draft, lost or _slices_of(draft, culprits), culprits)
        return

    attempts = draft.status.recovery.attempts + 1
    draft.set_recovery(attempts=attempts)
    if reason not in _NOT_THE_NODES_FAULT:
        count_against_nodes(draft, culprits)
    repeated = [culprit for culprit in culprits if _failures_of(draft, culprit.node) >= FAILURES_OF_A_NODE]
    if reason is Reason.JAX_MISSING and draft.pods.used and not held_outputs.has_results(draft):
        draft.add_event(EventReason.REPLACING_PODS, "A run has broken JAX on these pods. Making them anew.")
        replacement.replace_all(draft, keep_pools=True)
    elif reason in _UNRECOVERABLE or attempts >= draft.spec.recovery.max_attempts:
        give_up(draft)
    elif (
        (attempts >= ATTEMPTS_IN_PLACE or repeated)
        and can_move(draft, repeated or culprits, replaceable)
        and (reason is Reason.NODE_LOST or not held_outputs.has_results(draft))
    ):
        move(draft, repeated or culprits)
    elif attempts > 1 or reason is Reason.DEVICE_BUSY:
        # A chip can stay busy for some seconds after its owner has gone.
        _pause(draft)


def count_attempt(draft: Draft) -> None:
    """For `lastFailure`, when there is nothing to restart or to move."""
    assert draft.status.last_failure
    draft.add_event(Reason(draft.status.last_failure.reason), draft.status.last_failure.message, warning=True)
    draft.set_recovery(attempts=draft.status.recovery.attempts + 1)
    if draft.status.recovery.attempts >= draft.spec.recovery.max_attempts and not draft.is_spare:
        give_up(draft)
    elif draft.status.recovery.attempts > 1:
        _pause(draft)


def _pause(draft: Draft) -> None:
    pause = min(_FIRST_PAUSE * 2 ** min(draft.status.recovery.attempts - 2, 10), _LONGEST_PAUSE)
    draft.set_recovery(not_before=round(draft.now + pause, 3))


def clear_failure(draft: Draft, reason: str) -> None:
    """Stops counting the last failure against its nodes, because it turned out to be the program's own."""
    failure = draft.status.last_failure
    if failure and failure.reason == reason:
        nodes = {culprit.node for culprit in failure.culprits}
        entries = draft.status.recovery.node_failures or ()
        kept = tuple(entry for entry in entries if entry.node not in nodes or entry.time < failure.time)
        draft.set_recovery(node_failures=kept or None)
        incidents.withdraw(draft, failure)


def may_leave(draft: Draft, culprits: Sequence[Culprit], replaceable: int) -> bool:
    """Whether a culprit's node has failed before, and the slice has somewhere else to go."""
    repeated = [culprit for culprit in culprits if _failures_of(draft, culprit.node)]
    return bool(repeated) and can_move(draft, repeated, replaceable) and not held_outputs.has_results(draft)


def is_backing_off(draft: Draft) -> bool:
    not_before = draft.status.recovery.not_before
    return not_before is not None and not draft.deadlines.passed(deadlines.BACK_OFF, not_before)


def forget_expired(draft: Draft) -> None:
    """This is called only between epochs, so that an expiring entry costs an idle system no write."""
    avoided = draft.status.recovery.avoided
    draft.set_recovery(
        avoided=tuple(e for e in avoided if not draft.deadlines.passed(deadlines.AVOIDANCE, e.until))
    )


def avoid(
    draft: Draft, node_pool: str | None = None, node: str | None = None, partition: str | None = None
) -> None:
    entry = Avoided(
        node_pool=node_pool, node=node, partition=partition, until=round(draft.now + AVOID_SECONDS, 3)
    )
    draft.set_recovery(avoided=(*draft.status.recovery.avoided, entry)[-MOST_CULPRITS:])


def give_up(draft: Draft) -> None:
    """A system shuts down. A spare only leaves its nodes, and looks for others."""
    if not draft.is_spare:
        shutdown.begin(draft, StandDownCause.FAILED)
        return
    move(
        draft, [Culprit(slice=0, worker=s.worker_id, node=s.pod.node if s.pod else None) for s in draft.slots]
    )
    draft.set_recovery(attempts=0)


def _leave_taken_nodes(draft: Draft, culprits: Sequence[Culprit]) -> None:
    pods = (draft.snapshot.pods.get(culprit.pod or "") for culprit in culprits)
    if any(map(kueue.has_evicted, pods)):
        replacement.replace_all(draft, keep_pools=False)
    elif draft.status.takes_whole_pools:
        for slice_index in sorted({culprit.slice for culprit in culprits}):
            replacement.leave_pool(draft, slice_index)
    else:
        replacement.replace_workers(draft, [(culprit.slice, culprit.worker) for culprit in culprits])


def count_against_nodes(draft: Draft, culprits: Sequence[Culprit]) -> None:
    """A node can fail under every run and pass every check in between, so passing does not clear these."""
    earlier = draft.status.recovery.node_failures or ()
    recent = [entry for entry in earlier if draft.now - entry.time < FAILURE_WINDOW_SECONDS]
    recent += [NodeFailure(node=culprit.node, time=draft.now) for culprit in culprits if culprit.node]
    draft.set_recovery(node_failures=tuple(recent[-MOST_CULPRITS:]) or None)


def _failures_of(draft: Draft, node: str | None) -> int:
    return sum(entry.node == node for entry in draft.status.recovery.node_failures or ())


def _slices_of(draft: Draft, culprits: Sequence[Culprit]) -> list[int]:
    return sorted({culprit.slice for culprit in culprits} or range(draft.size.slices))


def can_move(draft: Draft, culprits: Sequence[Culprit], replaceable: int) -> bool:
    """A slice moves only if there is another place, because a pool that might recover is better than none."""
    alternatives = replaceable + (offer.alternatives if (offer := draft.offer) else 0)
    if draft.status.takes_whole_pools:
        return alternatives >= len(_slices_of(draft, culprits))
    return bool(alternatives and culprits)


def _leave_slices(draft: Draft, slices: Sequence[int], culprits: Sequence[Culprit]) -> None:
    """The culprits' partitions are avoided, or else all. The rest may be part of the next Slice."""
    label = cubes.id_label(cubes.partition_topology(draft.shape))
    nodes = (draft.snapshot.nodes.get(culprit.node or "") for culprit in culprits)
    at_fault = {node.labels.get(label) for node in nodes if node}
    for slice_index in slices:
        if claim := draft.slices[slice_index].dynamic:
            for partition in [one for one in claim.partitions if one in at_fault] or claim.partitions:
                avoid(draft, partition=partition)
            draft.add_event(EventReason.MOVING, f"Leaving the Slice {claim.name}, to form another.")
        replacement.leave_pool(draft, slice_index)


def move(draft: Draft, culprits: Sequence[Culprit]) -> None:
    if draft.status.forms_slices:
        _leave_slices(draft, _slices_of(draft, culprits), culprits)
        return
    if not draft.status.takes_whole_pools:
        for culprit in culprits:
            avoid(draft, node=culprit.node)
        replacement.replace_workers(draft, [(culprit.slice, culprit.worker) for culprit in culprits])
        message = f"Moving to another node, and avoiding this one for {AVOID_SECONDS} s."
        draft.add_event(EventReason.MOVING, message)
        return
    for slice_index in _slices_of(draft, culprits):
        pool = draft.status.slice_pools[slice_index]
        avoid(draft, node_pool=pool)
        draft.add_event(
            EventReason.MOVING, f"Leaving the pool {pool}, and avoiding it for {AVOID_SECONDS} s."
        )
        replacement.leave_pool(draft, slice_index)
