"""What follows a failure: restart in place, then move, then give up."""

from collections.abc import Sequence

from tpusystem.api.common import Culprit
from tpusystem.api.system_status import Avoided, Failure, RecoveryStatus, StandDownCause
from tpusystem.model.reports import OUTPUT_LIMIT, STACK_LIMIT, Reason
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.checks import publish_failed_check
from tpusystem_operator.decisions.failures.blame import Verdict
from tpusystem_operator.decisions.failures.findings import BY_KUEUE
from tpusystem_operator.decisions.pods import replacement
from tpusystem_operator.decisions.pods import shutdown as stand_down
from tpusystem_operator.decisions.status.text import as_text

AVOID_SECONDS = 600
ATTEMPTS_IN_PLACE = 2
MOST_CULPRITS = 32

_FIRST_PAUSE = 5
_LONGEST_PAUSE = 300
_TAKEN_AWAY = (Reason.PREEMPTED, Reason.MAINTENANCE)
_HOPELESS = (Reason.PYTHON_MISSING, Reason.JAX_MISSING)
_HANGS = (Reason.WORKER_UNRESPONSIVE, Reason.INITIALIZATION_TIMED_OUT)


def record_verdict(draft: Draft, verdict: Verdict) -> None:
    report = verdict.culprits[0].report if verdict.culprits else None
    record(
        draft,
        verdict.reason,
        verdict.message,
        [member.culprit for member in verdict.culprits],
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


def escalate(draft: Draft, culprits: Sequence[Culprit]) -> None:
    """Acts on `lastFailure`, once nothing is left of the epoch that it ended."""
    failure = draft.status.last_failure
    assert failure
    reason = Reason(failure.reason)
    draft.say(failure.reason, failure.message, warning=True)
    if reason in _TAKEN_AWAY:
        _vacate(draft, culprits)
        return

    attempts = draft.status.recovery.attempts + 1
    draft.set_recovery(attempts=attempts)
    if reason in _HOPELESS or attempts >= draft.spec.recovery.max_attempts:
        stand_down.begin(draft, StandDownCause.FAILED)
    elif attempts >= ATTEMPTS_IN_PLACE and _move(draft, culprits):
        return
    elif attempts > 1 or reason is Reason.DEVICE_BUSY:
        # A chip can stay busy for some seconds after its owner has gone.
        pause = min(_FIRST_PAUSE * 2 ** min(attempts - 2, 10), _LONGEST_PAUSE)
        draft.set_recovery(not_before=round(draft.now + pause, 3))


def succeed(draft: Draft) -> None:
    old = draft.status.recovery
    draft.set(recovery=RecoveryStatus(avoided=old.avoided, coordinator_moves=old.coordinator_moves))


def forget_expired(draft: Draft) -> None:
    """Only when placing pods, so that an entry that runs out costs a resting system no write."""
    draft.set_recovery(avoided=tuple(e for e in draft.status.recovery.avoided if not draft.due(e.until)))


def avoid(draft: Draft, node_pool: str | None = None, node: str | None = None) -> None:
    entry = Avoided(node_pool=node_pool, node=node, until=round(draft.now + AVOID_SECONDS, 3))
    draft.set_recovery(avoided=(*draft.status.recovery.avoided, entry)[-MOST_CULPRITS:])


def _vacate(draft: Draft, culprits: Sequence[Culprit]) -> None:
    pods = (draft.snapshot.pods.get(culprit.pod or "") for culprit in culprits)
    if any(pod and pod.disruption and pod.disruption.reason == BY_KUEUE for pod in pods):
        replacement.replace_all(draft, keep_pools=False)
    elif draft.needs_pools:
        for slice_id in sorted({culprit.slice for culprit in culprits}):
            replacement.leave_pool(draft, slice_id)
    else:
        replacement.replace_workers(draft, [(culprit.slice, culprit.worker) for culprit in culprits])


def _move(draft: Draft, culprits: Sequence[Culprit]) -> bool:
    """Only if there is somewhere to go: a pool that might heal is better than none."""
    offer = draft.offer
    if not draft.needs_pools:
        if not (offer.spare_node and culprits):
            return False
        for culprit in culprits:
            avoid(draft, node=culprit.node)
        replacement.replace_workers(draft, [(culprit.slice, culprit.worker) for culprit in culprits])
        draft.say("Moving", f"Moving to another node, and avoiding this one for {AVOID_SECONDS} s.")
        return True
    slices = sorted({culprit.slice for culprit in culprits} or range(draft.size.slices))
    if len(offer.free) < len(slices):
        return False
    for slice_id in slices:
        for pool in draft.slices[slice_id].node_pools or ():
            avoid(draft, node_pool=pool)
            draft.say("Moving", f"Leaving the pool {pool}, and avoiding it for {AVOID_SECONDS} s.")
        replacement.leave_pool(draft, slice_id)
    return True
