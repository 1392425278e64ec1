"""Between epochs: replaces the pods that are lost or in the wrong place, and updates the claims on pools.

A slice without a pool has all of its pods behind our scheduling gate except the first. That pending pod makes
GKE scale a pool up, and the rest follow it there.
"""

from collections.abc import Iterable
from functools import partial

from tpusystem.model.errors import listed
from tpusystem_operator import kueue
from tpusystem_operator.decisions.pods import (
    adaptation,
    bad_hardware,
    pool_claims,
    replacement,
    slice_claims,
    storage,
)
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft, PodSlot
from tpusystem_operator.decisions.state.slots import first_pods, is_on_lost_node, pool_of, report_of
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import EventReason


def update_pods(draft: Draft) -> None:
    group = kueue.group_name(draft.system.metadata, draft.pods)
    if group and kueue.is_broken(group, draft.snapshot.pods.values(), partial(is_on_lost_node, draft)):
        replacement.replace_all(draft, keep_pools=False)
        return
    if storage.is_withdrawn(draft) and not draft.is_spare and not _has_placed_pods(draft):
        replacement.replace_all(draft, keep_pools=True)
        return
    if not draft.is_spare:
        adaptation.adapt_to_the_cluster(draft)
    if draft.status.forms_slices:
        slice_claims.adopt(draft)
        slice_claims.leave_failed(draft)
    if draft.status.stand_down or not draft.status.pods:
        return
    former = {worker.pod for worker in draft.workers}
    _replace(draft, (slot for slot in draft.slots if _is_lost(draft, slot, former)))
    _replace_rather_than_wait(draft, former)
    _handle_refusal(draft)
    if draft.status.takes_whole_pools and (offer := draft.offer):
        (slice_claims if draft.status.forms_slices else pool_claims).update_claims(draft, offer)
    if draft.status.takes_whole_pools:
        _replace(draft, _misplaced(draft))
    elif (offer := draft.offer) and offer.hold_back:
        _replace(draft, (slot for slot in draft.slots if slot.pod and not (slot.pod.gated or slot.pod.node)))
    else:
        _replace(draft, bad_hardware.waiting_with_old_rules(draft))


def keep_off(draft: Draft, offer: Offer, slice_index: int, only_earlier: bool = False) -> frozenset[str]:
    """The pools that a slice's first pod must not land on."""
    others = first_pods(draft)[: slice_index if only_earlier else None]
    siblings = (pool_of(draft, slot.pod) for slot in others if slot.slice_index != slice_index)
    avoided = (entry.node_pool for entry in draft.status.recovery.avoided)
    return offer.excluded.union(filter(None, [*siblings, *avoided]))


def _has_placed_pods(draft: Draft) -> bool:
    pods = draft.all_pods.values()
    return any(pod.node and not pod.leaving and not is_on_lost_node(draft, pod) for pod in pods)


def _replace(draft: Draft, slots: Iterable[PodSlot]) -> None:
    replacement.replace_workers(draft, [(slot.slice_index, slot.worker_id) for slot in slots])


def _is_lost(draft: Draft, slot: PodSlot, former: set[str]) -> bool:
    pod = slot.pod
    if pod is None:
        return slot.name in former
    # A restored status can give a pod's name to a pod of another spec. A pod without a hash, as when a
    # webhook has stripped its annotations, is kept: it would be replaced for ever.
    is_of_another_set = pod.spec_hash is not None and (pod.spec_hash, pod.claim) != (
        draft.pods.spec_hash,
        draft.pods.claim,
    )
    return pod.leaving or is_on_lost_node(draft, pod) or is_of_another_set


def _replace_rather_than_wait(draft: Draft, former: set[str]) -> None:
    """Avoids the kubelet's back-off. A pod that was never in an epoch stays: a new one would crash too."""
    slots = [
        slot
        for slot in draft.slots
        if slot.pod
        and slot.name in former
        and slot.pod.awaits_a_late_restart
        and not report_of(draft, slot.pod)
        and not held_outputs.are_on(draft, slot.pod)
    ]
    if slots:
        names = listed(slot.name for slot in slots)
        message = f"Replacing {names}: the kubelet would wait up to five minutes to restart its container."
        draft.add_event(EventReason.REPLACING_PODS, message)
        _replace(draft, slots)


def _handle_refusal(draft: Draft) -> None:
    """A system that cannot have all of its pods holds no pool or node until all exist behind our gate."""
    is_complete = all(slot.pod for slot in draft.slots)
    if is_complete:
        draft.set_pods(refused=None)
    # Quota counts a pod until it is gone, so the refusal of its successor may pass by itself.
    is_passing = any(
        pod.leaving and not pod.gone and not is_on_lost_node(draft, pod)
        for pod in draft.snapshot.pods.values()
    )
    if is_complete or is_passing or draft.pods.refused or not draft.snapshot.pod_refusal:
        draft.remember(pods_refused_since=None)
        return
    since = draft.memory.pods_refused_since or draft.now
    draft.remember(pods_refused_since=since)
    if draft.deadlines.passed(deadlines.POD_REFUSAL, since) and not held_outputs.has_results(draft):
        if draft.status.member_pools or any(slot.pod and not slot.pod.gated for slot in draft.slots):
            replacement.replace_all(draft, keep_pools=False)
        if draft.status.pods:
            draft.set_pods(refused=True)


def _misplaced(draft: Draft) -> list[PodSlot]:
    """Ungated pods that cannot end up where they should. Only a gated pod can be redirected."""
    pools, offer = draft.status.slice_pools, draft.offer
    found = []
    for slot in draft.slots:
        pod, pool = slot.pod, pools[slot.slice_index]
        if pod is None or pod.gated:
            continue
        landed = pool_of(draft, pod)
        if pool:
            wrong = pool not in (landed, pod.pinned_to)
        elif offer is None:
            wrong = False
        elif slot.worker_id or draft.status.forms_slices:
            wrong = True
        elif pod.node:
            wrong = landed in keep_off(draft, offer, slot.slice_index, only_earlier=True)
        else:
            wrong = not pod.keeps_off <= keep_off(draft, offer, slot.slice_index)
        if wrong:
            found.append(slot)
    return found
