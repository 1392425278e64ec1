"""The pods to create and to let through our scheduling gate, and where each is sent."""

from collections import defaultdict
from collections.abc import Iterator

from tpusystem.api.system_spec import Platform
from tpusystem.model import cubes, labels
from tpusystem_operator import kueue
from tpusystem_operator.decisions.pods import bad_hardware, storage
from tpusystem_operator.decisions.pods.repair import keep_off
from tpusystem_operator.decisions.state import gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.manifests.pinning import BadNodes, Ungate
from tpusystem_operator.manifests.pods import NewPod


def creations(draft: Draft) -> list[NewPod]:
    pod_set, needs_pools = draft.pods, draft.status.takes_whole_pools
    if not draft.pods_match_spec or storage.is_withdrawn(draft):
        return []
    may_pin = kueue.may_be_pinned(pod_set, None) and not pod_set.pinned_by_node
    # A pool may be a moment away, and a pod that is created for its pool needs no second request.
    awaits_offer = needs_pools and may_pin and not pod_set.refused and draft.offer is None
    in_use = kueue.places_in_use(
        kueue.group_name(draft.system.metadata, pod_set), draft.snapshot.pods.values()
    )
    missing = [s for s in draft.slots if s.pod is None and (s.slice_index, s.worker_id) not in in_use]
    if not missing:
        return []
    selectors, stays_gated, ids = _selectors(draft), _stays_gated(draft), draft.status.member_ids
    off_cubes = draft.snapshot.cubes.are_present and not pod_set.slices_formed_by
    # Kueue wants a group's pods alike, so they hear of bad nodes only once it has admitted them.
    is_steered_later = bool(pod_set.queue) and pod_set.platform is Platform.TPU
    bad_nodes = BadNodes() if is_steered_later else bad_hardware.single_hosts(draft)
    found = []
    for slot in missing:
        selector = selectors[slot.slice_index] if may_pin else {}
        if selector or not awaits_offer:
            gated = stays_gated or is_steered_later or (needs_pools and not selector)
            place = slot.name, ids[slot.slice_index], slot.worker_id
            found.append(NewPod(*place, selector, gated, off_cubes, bad_nodes))
    return found


def ungates(draft: Draft) -> list[Ungate]:
    pods = [
        (slot, slot.pod)
        for slot in (() if _stays_gated(draft) else draft.slots)
        if slot.pod and slot.pod.gated and not slot.pod.leaving and kueue.may_be_pinned(draft.pods, slot.pod)
    ]
    if not pods:
        return []
    pools, offer, selectors = draft.status.slice_pools, draft.offer, _selectors(draft)
    by_node = bool(draft.pods.pinned_by_node)
    unclaimed = _unclaimed_nodes(draft) if by_node else {}
    bad_nodes = bad_hardware.single_hosts(draft) if draft.pods.queue else BadNodes()
    found = []
    for slot, pod in pods:
        pool = pools[slot.slice_index]
        if pool and by_node:
            # Until a pool that is scaling up has another node, the pod has none to name.
            if node := next(unclaimed.get(pool, iter(())), None):
                found.append(Ungate(pod, node=node))
        elif selectors[slot.slice_index] or not draft.status.takes_whole_pools:
            found.append(Ungate(pod, selectors[slot.slice_index], bad_nodes=bad_nodes))
        elif slot.worker_id == 0 and offer and not draft.status.forms_slices:
            others = keep_off(draft, offer, slot.slice_index)
            nodes = (
                [one.name for one in draft.snapshot.nodes.values() if one.pool in others] if by_node else None
            )
            found.append(Ungate(pod, keep_off=others, nodes_to_keep_off=nodes))
    return found


def _selectors(draft: Draft) -> list[dict[str, str]]:
    """For each slice, what pins its pods. It is empty while it has no pool, or its Slice is not active."""
    if not draft.status.forms_slices:
        return [{labels.NODE_POOL: pool} if pool else {} for pool in draft.status.slice_pools]
    return [
        {cubes.SLICE: entry.dynamic.name, labels.TOPOLOGY: draft.shape.topology}
        if entry.dynamic and gke_slices.is_active(draft, entry)
        else {}
        for entry in draft.slices
    ]


def _stays_gated(draft: Draft) -> bool:
    if (
        draft.is_spare
        and not draft.status.takes_whole_pools
        and (draft.offer is None or draft.offer.hold_back)
    ):
        return True
    return bool(draft.pods.refused)


def _unclaimed_nodes(draft: Draft) -> dict[str | None, Iterator[str]]:
    """By pool: the nodes that none of the slots' pods is on or names."""
    claimed = {slot.pod.node or slot.pod.pinned_node for slot in draft.slots if slot.pod}
    by_pool = defaultdict(list)
    for node in draft.snapshot.nodes.values():
        if node.name not in claimed:
            by_pool[node.pool].append(node.name)
    return {pool: iter(sorted(names)) for pool, names in by_pool.items()}
