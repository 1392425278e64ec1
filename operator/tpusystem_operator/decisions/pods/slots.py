"""Brings the pods in line with status, between epochs: one pod a worker, each on its slice's pool.

A slice without a pool has all of its pods behind our scheduling gate but one, the scout. That pending
pod is what makes GKE scale a pool up, and the rest follow it there.
"""

from dataclasses import dataclass

from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.workers import is_node_lost
from tpusystem_operator.decisions.failures.findings import BY_KUEUE
from tpusystem_operator.decisions.pods import claims, pacing, replacement
from tpusystem_operator.decisions.snapshot import NewPod, Ungate
from tpusystem_operator.facts import Pod
from tpusystem_operator.manifests import names


@dataclass(frozen=True, slots=True)
class PodSlot:
    slice_id: int
    worker_id: int
    name: str
    pod: Pod | None


def seats(draft: Draft) -> list[PodSlot]:
    places = names.pod_names(draft.system.metadata, draft.pods, draft.size.slices, draft.shape.hosts)
    return [PodSlot(*place, draft.snapshot.pods.get(place[2])) for place in places]


def arrange(draft: Draft) -> list[PodSlot]:
    current = seats(draft)
    if draft.pods.queue and any(_breaks_up_the_group(draft, pod) for pod in _group_members(draft)):
        replacement.replace_all(draft, keep_pools=False)
        return seats(draft) if draft.status.pods else []
    former = {worker.pod for entry in draft.slices for worker in entry.workers or ()}
    current = _replace(draft, current, [seat for seat in current if _is_lost(draft, seat, former)])
    if draft.needs_pools:
        serial = draft.status.pod_serial
        unfilled = {seat.slice_id for seat in current if not (seat.pod and seat.pod.node)}
        claims.settle(draft, unfilled, [seat.pod for seat in current[:: draft.shape.hosts]])
        current = current if serial == draft.status.pod_serial else seats(draft)
        current = _replace(draft, current, _misplaced(draft, current))
        _open_gates(draft, current)
    _create(draft, current)
    pacing.limit(draft)
    return current


def remove_strays(draft: Draft) -> None:
    if draft.status.launch:
        wanted = {worker.pod for entry in draft.slices for worker in entry.workers or ()}
    else:
        wanted = {seat.name for seat in seats(draft)} if draft.status.pods else set()
    for pod in draft.snapshot.pods.values():
        if pod.name not in wanted and not pod.gone and pod.deletion_deadline is None:
            draft.deletions.append(pod)


def remaining(draft: Draft) -> int:
    """Pods that have yet to go. One on a lost node may stay Terminating for ever, and is not waited for."""
    return sum(not pod.gone and not _is_stranded(draft, pod) for pod in draft.snapshot.pods.values())


def _is_stranded(draft: Draft, pod: Pod) -> bool:
    return pod.node is not None and is_node_lost(draft, pod.node, draft.snapshot.heard.get(pod.uid))


def _is_lost(draft: Draft, seat: PodSlot, former: set[str]) -> bool:
    return seat.name in former if seat.pod is None else seat.pod.leaving or _is_stranded(draft, seat.pod)


def _group_members(draft: Draft) -> list[Pod]:
    group = names.pod_group(draft.system.metadata, draft.pods)
    return [pod for pod in draft.snapshot.pods.values() if group and pod.group == group]


def _breaks_up_the_group(draft: Draft, pod: Pod) -> bool:
    """Kueue takes no replacement for a pod that it has evicted, or that never finishes."""
    evicted = pod.disruption is not None and pod.disruption.reason == BY_KUEUE
    return evicted or (not pod.gone and not pod.finished and _is_stranded(draft, pod))


def _replace(draft: Draft, current: list[PodSlot], unwanted: list[PodSlot]) -> list[PodSlot]:
    if not unwanted:
        return current
    replacement.replace_workers(draft, [(seat.slice_id, seat.worker_id) for seat in unwanted])
    return seats(draft)


def _misplaced(draft: Draft, current: list[PodSlot]) -> list[PodSlot]:
    """Pods that were let go and cannot end up where they should. Only a gated pod can be redirected."""
    pools = [claims.pool_of(draft, index) for index in range(draft.size.slices)]
    found = []
    for seat in current:
        pod, pool = seat.pod, pools[seat.slice_id]
        if pod is None or pod.gated:
            continue
        landed = claims.landed_on(draft, pod)
        if pool:
            wrong = pool not in (landed, pod.pinned_to)
        elif pod.node:
            wrong = landed in _keep_off(draft, current, seat.slice_id, only_earlier=True)
        else:
            wrong = not pod.keeps_off <= _keep_off(draft, current, seat.slice_id)
        if wrong:
            found.append(seat)
    return found


def _keep_off(
    draft: Draft, current: list[PodSlot], slice_id: int, only_earlier: bool = False
) -> frozenset[str]:
    scouts = current[:: draft.shape.hosts][: slice_id if only_earlier else None]
    siblings = (claims.landed_on(draft, seat.pod) for seat in scouts if seat.slice_id != slice_id)
    avoided = (entry.node_pool for entry in draft.status.recovery.avoided)
    return draft.offer.excluded | frozenset(filter(None, [*siblings, *avoided]))


def _open_gates(draft: Draft, current: list[PodSlot]) -> None:
    pools = [claims.pool_of(draft, index) for index in range(draft.size.slices)]
    for seat in current:
        # Kueue reads a pod's selectors until it has admitted it.
        if seat.pod is None or not seat.pod.gated or (draft.pods.queue and seat.pod.other_gates):
            continue
        if pool := pools[seat.slice_id]:
            draft.ungates.append(Ungate(seat.pod, pool))
        elif seat.worker_id == 0:
            draft.ungates.append(Ungate(seat.pod, keep_off=_keep_off(draft, current, seat.slice_id)))


def _create(draft: Draft, current: list[PodSlot]) -> None:
    if draft.wish.spec_hash != draft.pods.spec_hash:
        return
    # Kueue deletes a replacement as surplus while its predecessor is still running.
    taken = {
        (p.slice_id, p.worker_id) for p in _group_members(draft) if p.node and not (p.finished or p.gone)
    }
    pools = [None if draft.pods.queue else claims.pool_of(draft, index) for index in range(draft.size.slices)]
    needs_pools = draft.needs_pools
    for seat in current:
        if seat.pod is None and (seat.slice_id, seat.worker_id) not in taken:
            pool = pools[seat.slice_id]
            draft.creations.append(
                NewPod(seat.name, seat.slice_id, seat.worker_id, pool, needs_pools and not pool)
            )
