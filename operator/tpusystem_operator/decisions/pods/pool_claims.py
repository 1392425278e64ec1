"""Claims and gives up node pools for one system, within what placement has offered it."""

from tpusystem.api.system_status import Slice
from tpusystem.model.errors import listed
from tpusystem_operator.decisions.pods import recovery, replacement, storage
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import first_pods, pool_of
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import EventReason


def update_claims(draft: Draft, offer: Offer) -> None:
    pools = draft.status.slice_pools
    unfilled = {
        slot.slice_index
        for slot in draft.slots
        if not (slot.pod and slot.pod.node) and pools[slot.slice_index]
    }
    since = (draft.pods.unfilled_since or draft.now) if unfilled else None
    draft.set_pods(unfilled_since=since)

    alternatives = offer.alternatives
    for slice_index, pool in enumerate(pools):
        is_unfilled = slice_index in unfilled
        if pool and (offer.give_way or (is_unfilled and pool in offer.gone)):
            replacement.leave_pool(draft, slice_index)
        elif is_unfilled and pool in offer.unfit and alternatives > 0:
            alternatives -= 1
            replacement.leave_pool(draft, slice_index)
        elif is_unfilled and since and _has_expired(draft, slice_index, since):
            message = (
                f"The pool {pool} could not be filled in {deadlines.CLAIM.seconds} s. Looking for another."
            )
            draft.add_event(EventReason.CLAIM_EXPIRED, message, warning=True)
            recovery.avoid(draft, node_pool=pool)
            replacement.leave_pool(draft, slice_index)

    avoided = {entry.node_pool for entry in draft.status.recovery.avoided}
    if offer.granted and draft.status.slice_pools == pools and avoided.isdisjoint(offer.granted):
        _claim(draft, list(offer.granted))


def _has_expired(draft: Draft, slice_index: int, since: float) -> bool:
    """A pool is not at fault while its pods wait for storage, for the scheduler or for our pacing."""
    if storage.is_unbound(draft):
        return False
    unplaced = (
        slot.pod for slot in draft.slots if slot.slice_index == slice_index and slot.pod and not slot.pod.node
    )
    return draft.deadlines.passed(deadlines.CLAIM, since) and (
        bool(draft.pods.refused) or any(pod.unschedulable or pod.other_gates for pod in unplaced)
    )


def _claim(draft: Draft, pools: list[str]) -> None:
    message = f"Claimed the node pool{'s' if len(pools) > 1 else ''} {listed(pools)}."
    draft.add_event(EventReason.POOL_CLAIMED, message)
    held = draft.status.slice_pools
    landed = {s.slice_index: pool_of(draft, s.pod) for s in first_pods(draft) if not held[s.slice_index]}
    # A slice whose first pod has already landed on one of the pools keeps that pod.
    for slice_index in sorted(landed, key=lambda index: landed[index] not in pools)[: len(pools)]:
        pool = own if (own := landed[slice_index]) and own in pools else pools[-1]
        pools.remove(pool)
        draft.set_slice(slice_index, Slice(node_pools=(pool,)))
    draft.set_pods(unfilled_since=draft.now)
