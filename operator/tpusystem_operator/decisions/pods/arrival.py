"""Waits for every worker's pod and agent before an epoch, and says what the wait is for."""

import re
from collections.abc import Iterator, Sequence

from tpusystem.api import advice
from tpusystem.api.common import Culprit
from tpusystem.api.storage import UNBOUND
from tpusystem.model import cubes
from tpusystem.model.errors import listed
from tpusystem.model.reports import MESSAGE_LIMIT, Reason, boot_time
from tpusystem_operator.decisions.pods import recovery, storage
from tpusystem_operator.decisions.state import deadlines, gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import report_of
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.text import as_text
from tpusystem_operator.facts import Pod
from tpusystem_operator.reasons import Remark, SystemReason

_BOILERPLATE = re.compile(r" ?(no new claims to deallocate|preemption: ).*", re.DOTALL)


def fail_unfit_pods(draft: Draft) -> None:
    for pod in _present_pods(draft):
        last = draft.snapshot.reports.get(pod.uid)
        fault = last.report.fault if last else None
        if fault and fault.reason is Reason.JAX_MISSING:
            subject = (
                f"After a run, the pod {pod.name}" if draft.pods.used else f"The image {draft.pods.image}"
            )
            _fail(draft, fault.reason, f"{subject} {fault.message[:MESSAGE_LIMIT]}.", [])
            return
        if pod.trouble and pod.trouble.reason is Reason.PYTHON_MISSING:
            message = (
                f"The image {draft.pods.image} has no Python 3.10 or later called {draft.spec.python!r}. "
                f"Change spec.image or spec.python. The node said: {pod.trouble.message}"
            )
            _fail(draft, Reason.PYTHON_MISSING, message, [])
            return


def await_workers(draft: Draft) -> SystemProgress:
    """Fails the workers that are too late. Returns no obstacle once all have arrived."""
    pods = _present_pods(draft)
    unplaced = _why_unplaced(draft, pods)
    absent = [] if unplaced else [pod for pod in pods if not report_of(draft, pod)]
    if not absent:
        draft.set_pods(waiting_since=None)
        return SystemProgress(unplaced=unplaced)

    troubled = next((pod for pod in absent if pod.trouble), None)
    message = f"{len(pods) - len(absent)} of {len(pods)} agents have reported."
    if down := next((pod for pod in absent if _has_lost_its_agent(draft, pod)), None):
        draft.set_pods(verified=False)
        how = "ran out of memory" if down.out_of_memory else "ended"
        message += f" The container of {down.name} {how}, and is starting again."
    elif advice_on_mounting := storage.advice_on_mounting(draft, absent):
        message += f" {advice_on_mounting}"
    waiting = _trouble_of(troubled) if troubled else Remark(SystemReason.WAITING_FOR_AGENTS, message)
    since = draft.pods.waiting_since or draft.now
    draft.set_pods(waiting_since=since)
    seconds = draft.spec.timeouts.initialize_seconds
    if draft.deadlines.passed(deadlines.ARRIVAL, since, seconds):
        who = listed(f"{pod.worker_id} (node {pod.node})" for pod in absent)
        message = f"Worker{'s' if len(absent) > 1 else ''} {who} did not arrive within {seconds} s."
        draft.set_pods(waiting_since=draft.now)
        _fail(draft, Reason.INITIALIZATION_TIMED_OUT, f"{message} {waiting.message}", absent)
    return SystemProgress(waiting=waiting)


def _has_lost_its_agent(draft: Draft, pod: Pod) -> bool:
    last = draft.snapshot.reports.get(pod.uid)
    return pod.exited or bool(last and pod.exited_at and pod.exited_at >= boot_time(last.report.boot))


def _present_pods(draft: Draft) -> list[Pod]:
    return [slot.pod for slot in draft.slots if slot.pod]


def _why_unplaced(draft: Draft, pods: Sequence[Pod]) -> Remark | None:
    placed = sum(pod.node is not None for pod in pods)
    count = f"{placed} of {draft.hosts} hosts are placed."
    without_pool = draft.status.takes_whole_pools and not all(draft.status.slice_pools)
    pull_failed = SystemReason.IMAGE_PULL_FAILED
    if unpullable := next((pod for pod in pods if pod.trouble and pod.trouble.reason is pull_failed), None):
        return _trouble_of(unpullable)
    if placed == draft.hosts and not without_pool:
        return None
    if storage.is_withdrawn(draft):
        return Remark(SystemReason.STORAGE_NOT_READY, f"{count} {storage.WITHDRAWN}")
    refusal = draft.snapshot.pod_refusal
    if (refusal or draft.pods.refused) and len(pods) < draft.hosts:
        words = f": {as_text(refusal, MESSAGE_LIMIT)}" if refusal else "."
        return Remark(SystemReason.POD_REFUSED, f"{count} The API server refused a pod{words}")
    if gates := next((pod.other_gates for pod in pods if pod.other_gates), None):
        by = f"Kueue's queue {draft.pods.queue}" if draft.pods.queue else f"the gate {listed(gates)}"
        sentences = [count, f"Waiting to be admitted by {by}.", *_needs_of_a_group(draft, pods)]
        return Remark(SystemReason.WAITING_FOR_ADMISSION, " ".join(sentences))
    if forming := _slice_being_formed(draft):
        return Remark(SystemReason.FORMING_SLICE, f"{count} {forming}")
    said = next((pod.unschedulable for pod in pods if pod.unschedulable), None)
    sentences = [count, *([_pools_wanted(draft)] if without_pool else [])]
    offer = draft.offer
    sentences += _on_unknown_pools(draft) if said else ()
    if offer and offer.obstacles and (without_pool or said):
        sentences += offer.obstacles
    elif said:
        sentences.append(f"The scheduler says: {_BOILERPLATE.sub('', said)}")
    sentences += _on_unused_cubes(draft)
    if storage.is_unbound(draft):
        # The volume may be provisioned only once a pod has a node, so the message names missing nodes too.
        return Remark(SystemReason.STORAGE_NOT_READY, " ".join([count, UNBOUND, *sentences[1:]]))
    if said:
        sentences += advice.on_gke(draft.spec, draft.shape)
    if said and without_pool and not draft.status.forms_slices:
        sentences += filter(None, [advice.on_new_pools(draft.spec, draft.shape)])
    # On cubes the pods wait behind our gate, where the scheduler says nothing about them.
    is_stuck = said or (offer and offer.obstacles and _has_no_slice_to_wait_for(draft))
    return Remark(SystemReason.UNSCHEDULABLE if is_stuck else SystemReason.SCHEDULING, " ".join(sentences))


def _has_no_slice_to_wait_for(draft: Draft) -> bool:
    """One that it has left frees its cubes once it has been taken apart."""
    return draft.status.forms_slices and not gke_slices.left_by(draft)


def _on_unknown_pools(draft: Draft) -> Iterator[str]:
    named = draft.spec.node_pools
    if named and not any(node.pool in named for node in draft.snapshot.nodes.values()):
        yield f"No node is in a pool called {listed(named, 'or')}. `kubectl tpu pools` lists the pools."


def _on_unused_cubes(draft: Draft) -> Iterator[str]:
    is_too_small = draft.shape.generation.name == cubes.GENERATION and not cubes.can_be_formed(draft.shape)
    if is_too_small and any(node.is_in_a_cube for node in draft.snapshot.nodes.values()):
        yield "The cluster has cubes, but their smallest slice is 2x2x1."
    if draft.snapshot.cubes.are_present and draft.snapshot.cubes.slices is None:
        yield "The cluster has cubes, on which it could run if the chart had dynamicSlicing.enabled."


def _needs_of_a_group(draft: Draft, pods: Sequence[Pod]) -> Iterator[str]:
    """Kueue never admits what its ClusterQueue does not cover, such as a bucket's sidecar may ask for."""
    if requested := next((pod.requested for pod in pods if pod.requested), None):
        yield f"Its ClusterQueue must cover {listed(requested)}."
    if draft.pods.queue and draft.status.forms_slices:
        yield "It must not wait for Google's admission check for Slices, which passes over groups of pods."


def _slice_being_formed(draft: Draft) -> str | None:
    if not (draft.status.forms_slices and all(draft.status.slice_pools)):
        return None
    claim = next((entry.dynamic for entry in draft.slices if not gke_slices.is_active(draft, entry)), None)
    if claim is None:
        return None
    if refusal := draft.snapshot.cubes.refusal:
        return f"The API server refuses the Slice {claim.name}: {as_text(refusal, MESSAGE_LIMIT)}"
    return f"GKE is forming the Slice {claim.name}, which takes a minute or two."


def _pools_wanted(draft: Draft) -> str:
    size = draft.size
    wanted = "a whole, free node pool" if size.slices == 1 else f"{size.slices} whole, free node pools"
    if draft.status.forms_slices:
        wanted = "cubes to form a slice" if size.slices == 1 else f"cubes to form {size.slices} slices"
    wanted += f" (or at least {least})" if (least := draft.status.min_slices) and least < size.slices else ""
    among = f" among {listed(draft.spec.node_pools)}" if draft.spec.node_pools else ""
    return f"Waiting for {wanted} of {size.accelerator} {size.topology}{among}."


def _trouble_of(pod: Pod) -> Remark:
    assert pod.trouble
    message = f"The pod {pod.name} cannot start: {as_text(pod.trouble.message, MESSAGE_LIMIT)}"
    return Remark(pod.trouble.reason, message)


def _fail(draft: Draft, reason: Reason, message: str, pods: Sequence[Pod]) -> None:
    number_of = draft.status.member_ids.index
    culprits = [
        Culprit(slice=number_of(pod.slice_id), worker=pod.worker_id, node=pod.node, pod=pod.name)
        for pod in pods
    ]
    recovery.record(draft, reason, message, culprits)
    recovery.escalate(draft, culprits)
