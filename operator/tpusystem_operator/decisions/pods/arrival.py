"""Waits for every worker's pod and agent before an epoch, and says what the wait is for."""

from collections.abc import Sequence

from tpusystem.api.common import Culprit
from tpusystem.model.errors import listed
from tpusystem.model.reports import MESSAGE_LIMIT, Reason, Report
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.failures import recovery
from tpusystem_operator.decisions.pods import claims
from tpusystem_operator.decisions.pods.slots import PodSlot
from tpusystem_operator.decisions.status.text import as_text
from tpusystem_operator.facts import RECONNECT_SECONDS, Pod, Remark

IMAGE_PULL_FAILED = "ImagePullFailed"


def all_arrived(draft: Draft, seats: Sequence[PodSlot]) -> bool:
    pods = [seat.pod for seat in seats if seat.pod]
    if _fail_on_unfit_image(draft, pods):
        return False
    draft.unplaced = _why_unplaced(draft, seats, pods)
    absent = [] if draft.unplaced else [pod for pod in pods if not report_of(draft, pod)]
    if not absent:
        draft.set_pods(waiting_since=None)
        return not draft.unplaced

    troubled = next((pod for pod in absent if pod.trouble), None)
    message = f"{len(pods) - len(absent)} of {len(pods)} agents have reported."
    draft.waiting = _trouble_of(troubled) if troubled else Remark("WaitingForAgents", message)
    since = draft.pods.waiting_since or draft.now
    draft.set_pods(waiting_since=since)
    seconds = draft.spec.timeouts.initialize_seconds
    if draft.due(max(since + seconds, draft.snapshot.listening_since + RECONNECT_SECONDS)):
        who = listed(f"{pod.worker_id} (node {pod.node})" for pod in absent)
        message = f"Worker{'s' if len(absent) > 1 else ''} {who} did not arrive within {seconds} s."
        draft.set_pods(waiting_since=draft.now)
        _fail(draft, Reason.INITIALIZATION_TIMED_OUT, f"{message} {draft.waiting.message}", absent)
    return False


def report_of(draft: Draft, pod: Pod) -> Report | None:
    """Its agent's report, if that agent could take part in an epoch now."""
    heard = draft.snapshot.heard.get(pod.uid)
    fit = heard and heard.in_contact(draft.now) and not heard.report.terminating and pod.address
    return heard.report if heard and fit else None


def _why_unplaced(draft: Draft, seats: Sequence[PodSlot], pods: Sequence[Pod]) -> Remark | None:
    placed = sum(pod.node is not None for pod in pods)
    count = f"{placed} of {len(seats)} hosts are placed."
    without_pool = draft.needs_pools and not all(claims.pool_of(draft, i) for i in range(draft.size.slices))
    if unpullable := next((p for p in pods if p.trouble and p.trouble.reason == IMAGE_PULL_FAILED), None):
        return _trouble_of(unpullable)
    if placed == len(seats) and not without_pool:
        return None
    if draft.snapshot.refusal and len(pods) < len(seats):
        return Remark("PodRefused", f"{count} The API server refused a pod: {draft.snapshot.refusal}")
    if gates := next((pod.other_gates for pod in pods if pod.other_gates), None):
        by = f"Kueue's queue {draft.pods.queue}" if draft.pods.queue else f"the gate {listed(gates)}"
        return Remark("WaitingForAdmission", f"{count} Waiting to be admitted by {by}.")
    size = draft.size
    wanted = "a whole, free node pool" if size.slices == 1 else f"{size.slices} whole, free node pools"
    among = f" among {listed(draft.spec.node_pools)}" if draft.spec.node_pools else ""
    pool = f" Waiting for {wanted} of {size.accelerator} {size.topology}{among}." if without_pool else ""
    if said := next((pod.unschedulable for pod in pods if pod.unschedulable), None):
        return Remark("Unschedulable", f"{count}{pool} The scheduler says: {said}")
    return Remark("Scheduling", count + pool)


def _trouble_of(pod: Pod) -> Remark:
    assert pod.trouble
    return Remark(
        pod.trouble.reason, f"The pod {pod.name} cannot start: {as_text(pod.trouble.message, MESSAGE_LIMIT)}"
    )


def _fail_on_unfit_image(draft: Draft, pods: Sequence[Pod]) -> bool:
    for pod in pods:
        heard = draft.snapshot.heard.get(pod.uid)
        fault = heard.report.fault if heard else None
        if fault and fault.reason is Reason.JAX_MISSING:
            _fail(draft, fault.reason, f"The image {draft.pods.image} {fault.message[:MESSAGE_LIMIT]}.", [])
            return True
        if pod.trouble and pod.trouble.reason == Reason.PYTHON_MISSING:
            message = (
                f"The image {draft.pods.image} has no Python 3.10 or later called {draft.spec.python!r}. "
                f"Change spec.image or spec.python. The node said: {pod.trouble.message}"
            )
            _fail(draft, Reason.PYTHON_MISSING, message, [])
            return True
    return False


def _fail(draft: Draft, reason: Reason, message: str, pods: Sequence[Pod]) -> None:
    culprits = [
        Culprit(slice=pod.slice_id, worker=pod.worker_id, node=pod.node, pod=pod.name) for pod in pods
    ]
    recovery.record(draft, reason, message, culprits)
    recovery.escalate(draft, culprits)
