"""Replaces pods by giving their places new names. `fleet` then deletes the old pods and creates the new."""

from collections.abc import Sequence

from tpusystem.api.observed import shape_status
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import PodSet, Slice
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.resolved_spec import QUEUE_LABEL


def replace_all(draft: Draft, keep_pools: bool) -> None:
    """Makes the pods anew from the present spec and this operator's agent, if the spec allows any."""
    wish, spec = draft.wish, draft.spec
    if wish.shape is None:
        drop_all(draft)
        return
    forget_devices(draft)
    size = shape_status(wish.shape, spec.slices)
    old = draft.status.pods
    keep_pools = (
        keep_pools and old is not None and old.platform is spec.platform and draft.status.shape == size
    )
    pods = PodSet(
        image=spec.image or draft.snapshot.defaults.image,
        agent=draft.snapshot.defaults.agent,
        platform=spec.platform,
        spec_hash=wish.spec_hash,
        queue=draft.system.metadata.labels.get(QUEUE_LABEL),
        serial=_next_serial(draft),
    )
    # Kueue may admit the new pods to another flavor.
    pools = [entry.node_pools for entry in draft.slices] if keep_pools and not pods.queue else []
    slices = tuple(Slice(node_pools=held) for held in pools or [None] * spec.slices)
    draft.set(pods=pods, shape=size, slices=slices, simulated=spec.platform is Platform.CPU)


def drop_all(draft: Draft) -> None:
    forget_devices(draft)
    draft.set(pods=None, slices=None)


def leave_pool(draft: Draft, slice_id: int) -> None:
    kept = {key: serial for key, serial in draft.pods.replaced.items() if not key.startswith(f"{slice_id}/")}
    draft.set_pods(replaced=kept | {str(slice_id): _next_serial(draft)}, verified=False, unfilled_since=None)
    draft.set_slice(slice_id, Slice())
    forget_devices(draft)


def replace_workers(draft: Draft, places: Sequence[tuple[int, int]]) -> None:
    serial = _next_serial(draft)
    renamed = {f"{slice_id}/{worker_id}": serial for slice_id, worker_id in places}
    draft.set_pods(replaced=draft.pods.replaced | renamed, verified=False)


def forget_devices(draft: Draft) -> None:
    draft.set(topology=None, coordinator=None, idle_since=None)


def _next_serial(draft: Draft) -> int:
    draft.set(pod_serial=draft.status.pod_serial + 1)
    return draft.status.pod_serial
