"""On cubes: claims partitions for a system's slices, and follows the Slices that GKE forms on them.

A claim is written into status before its Slice is created, under a name that the claim fixes. A Slice that
status does not name is deleted. So the operator may die at any point, and none is formed twice or left over.
"""

from tpusystem.api.system_status import DynamicSlice, Slice
from tpusystem.model import cubes
from tpusystem.model.errors import listed
from tpusystem.model.reports import Reason
from tpusystem_operator import names, unwanted_slices
from tpusystem_operator.decisions.pods import incidents, recovery, replacement, storage
from tpusystem_operator.decisions.state import deadlines, gke_slices
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import first_pods, node_of
from tpusystem_operator.facts import GkeSlice, owner_of
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import EventReason, SystemReason


def note_states(draft: Draft) -> None:
    """Copies what GKE says of each Slice into status. One that is missing after that has been deleted."""
    for slice_index, entry in enumerate(draft.slices if draft.status.forms_slices else ()):
        if (claim := entry.dynamic) and (found := gke_slices.find(draft, claim)):
            seen = {"state": found.state, "formed": claim.formed or found.is_active or None}
            draft.set_slice(slice_index, entry.model_copy(update={"dynamic": claim.model_copy(update=seen)}))


def adopt(draft: Draft) -> None:
    """After status was lost or restored, a slice takes back the Slice that its pods are in."""
    slices, owner = draft.snapshot.cubes.slices or {}, owner_of(draft.system)
    claimed = set(draft.status.held_pools)
    for slot in first_pods(draft):
        found = slices.get(slot.pod.pinned_to or "") if slot.pod and not slot.pod.leaving else None
        if found and found.owner == owner and found.name not in claimed and not found.is_deleted:
            nodes = (node_of(draft, one.pod) for one in draft.slots if one.slice_index == slot.slice_index)
            pools = tuple(sorted({node.pool for node in nodes if node and node.pool}))
            claim = DynamicSlice(name=found.name, partitions=found.partitions, claimed_at=draft.now)
            draft.set_slice(slot.slice_index, Slice(node_pools=pools, dynamic=claim))
            claimed.add(found.name)
    note_states(draft)


def leave_failed(draft: Draft) -> None:
    for slice_index in range(len(draft.slices)):
        entry = draft.slices[slice_index]
        if (claim := entry.dynamic) and not draft.status.stand_down:
            cause = gke_slices.why_lost(draft, entry) or _why_late(draft, claim)
            # Creation also fails when somebody else was quicker to take a partition, which is no fault of it.
            if cause and claim.state == cubes.FAILED:
                incidents.add_for_partitions(draft, claim)
                for partition in claim.partitions if claim.formed else ():
                    recovery.avoid(draft, partition=partition)
            if cause and claim.formed:
                draft.add_event(EventReason.MOVING, f"{cause}. Forming another.", warning=True)
                replacement.leave_pool(draft, slice_index)
            elif cause:
                _fail_to_form(draft, slice_index, claim, cause)


def update_claims(draft: Draft, offer: Offer) -> None:
    held = draft.status.slice_pools
    if offer.give_way:
        for slice_index in (index for index, name in enumerate(held) if name):
            replacement.leave_pool(draft, slice_index)
        return
    _leave_unfillable(draft)
    if draft.status.slice_pools != held or _is_outdated(draft, offer):
        return
    without = (index for index, name in enumerate(held) if not name)
    for slice_index, offered in zip(without, offer.slices, strict=False):
        replacement.advance_serial(draft)
        name = names.slice_name(draft.system.metadata, draft.status.pod_serial, offered.partitions)
        claim = DynamicSlice(name=name, partitions=offered.partitions, claimed_at=draft.now)
        draft.set_slice(slice_index, Slice(node_pools=offered.pools, dynamic=claim))
        draft.add_event(SystemReason.FORMING_SLICE, f"Forming the Slice {name} on {listed(offered.pools)}.")


def to_create(draft: Draft) -> list[DynamicSlice]:
    """After a failure to form one, the next waits for the end of the pause."""
    slices = draft.snapshot.cubes.slices
    if slices is None or not draft.status.forms_slices or draft.status.stand_down:
        return []
    missing = [one for one in draft.status.dynamic_slices if one.state is None and one.name not in slices]
    return [] if missing and recovery.is_backing_off(draft) else missing


def to_delete(draft: Draft) -> list[GkeSlice]:
    unwanted = gke_slices.left_by(draft)
    return unwanted_slices.without_pods(unwanted, draft.all_pods.values(), draft.snapshot.nodes)


def _is_outdated(draft: Draft, offer: Offer) -> bool:
    """An offer may be older than a Slice, also than one that this system has made and left since."""
    offered = {name for one in offer.slices for name in one.partitions}
    existing = (draft.snapshot.cubes.slices or {}).values() if offered else ()
    return any(not offered.isdisjoint(one.partitions) for one in existing)


def _why_late(draft: Draft, claim: DynamicSlice) -> str | None:
    if claim.state and not claim.formed and draft.deadlines.passed(deadlines.FORMING, claim.claimed_at):
        return f"GKE has not formed the Slice {claim.name} in {deadlines.FORMING.seconds} s ({claim.state})"
    return None


def _fail_to_form(draft: Draft, slice_index: int, claim: DynamicSlice, cause: str) -> None:
    recovery.record(draft, Reason.SLICE_FAILED, f"{cause}.", [])
    for partition in claim.partitions:
        recovery.avoid(draft, partition=partition)
    replacement.leave_pool(draft, slice_index)
    recovery.count_attempt(draft)


def _leave_unfillable(draft: Draft) -> None:
    """A Slice cannot take another node. Its cube may be repaired, but others may be free much sooner."""
    if storage.is_unbound(draft):
        return
    pending = {
        slot.slice_index for slot in draft.slots if slot.pod and slot.pod.unschedulable and not slot.pod.node
    }
    since = (draft.pods.unfilled_since or draft.now) if pending else None
    draft.set_pods(unfilled_since=since)
    if since and draft.deadlines.passed(deadlines.UNFILLED_SLICE, since):
        for slice_index in sorted(pending):
            message = (
                f"The Slice {draft.status.slice_pools[slice_index]} lacks usable nodes. Forming another."
            )
            draft.add_event(EventReason.CLAIM_EXPIRED, message, warning=True)
            replacement.leave_pool(draft, slice_index)
