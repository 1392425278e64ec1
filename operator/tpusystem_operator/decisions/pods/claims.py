"""Takes and gives up pools for one system, within what `placement` has offered it."""

from collections.abc import Sequence

from tpusystem.api.system_status import Slice
from tpusystem.model.errors import listed
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.failures import recovery
from tpusystem_operator.decisions.pods import replacement
from tpusystem_operator.facts import Pod

CLAIM_SECONDS = 600


def pool_of(draft: Draft, slice_id: int) -> str | None:
    pools = draft.slices[slice_id].node_pools
    return pools[0] if pools and draft.needs_pools else None


def landed_on(draft: Draft, pod: Pod | None) -> str | None:
    node = draft.snapshot.nodes.get(pod.node) if pod and pod.node else None
    return node.pool if node else None


def settle(draft: Draft, unfilled: set[int], scouts: Sequence[Pod | None]) -> None:
    """`unfilled` holds the slices that have pods without a node; `scouts` has each slice's first pod."""
    offer = draft.offer
    avoided = {entry.node_pool for entry in draft.status.recovery.avoided}
    free = [pool for pool in offer.free if pool not in avoided]
    waiting = [index for index in sorted(unfilled) if pool_of(draft, index)]
    since = (draft.pods.unfilled_since or draft.now) if waiting else None
    draft.set_pods(unfilled_since=since)

    spare = len(free) - len(_without_pool(draft))
    for slice_id in range(draft.size.slices):
        pool = pool_of(draft, slice_id)
        if pool and (offer.give_way or (slice_id in waiting and pool in offer.gone)):
            replacement.leave_pool(draft, slice_id)
        elif slice_id in waiting and pool in offer.unfit and spare > 0:
            spare -= 1
            replacement.leave_pool(draft, slice_id)
        elif since and slice_id in waiting and draft.due(since + CLAIM_SECONDS):
            message = f"The pool {pool} could not be filled in {CLAIM_SECONDS} s. Looking for another."
            draft.say("ClaimExpired", message, warning=True)
            recovery.avoid(draft, node_pool=pool)
            replacement.leave_pool(draft, slice_id)

    missing = _without_pool(draft)
    if missing and len(free) >= len(missing) and not offer.give_way:
        _claim(draft, missing, free[: len(missing)], scouts)


def _without_pool(draft: Draft) -> list[int]:
    return [index for index in range(draft.size.slices) if not pool_of(draft, index)]


def _claim(draft: Draft, slices: list[int], pools: list[str], scouts: Sequence[Pod | None]) -> None:
    draft.say("PoolClaimed", f"Claimed the node pool{'s' if len(pools) > 1 else ''} {listed(pools)}.")
    # A slice whose first pod has already landed on one of the pools keeps that pod.
    for slice_id in sorted(slices, key=lambda index: landed_on(draft, scouts[index]) not in pools):
        landed = landed_on(draft, scouts[slice_id])
        pool = landed if landed and landed in pools else pools[-1]
        pools.remove(pool)
        draft.set_slice(slice_id, Slice(node_pools=(pool,)))
    draft.set_pods(unfilled_since=draft.now)
