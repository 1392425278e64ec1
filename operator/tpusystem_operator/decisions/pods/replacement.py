"""Replaces pods by giving their slots new names. The old pods are then strays, and the slots are empty."""

from collections.abc import Iterable

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import PodSet, Slice
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.snapshot import Defaults
from tpusystem_operator.resolved_spec import ResolvedSpec


def new_pod_set(system: TPUSystem, resolved: ResolvedSpec, defaults: Defaults, serial: int) -> PodSet:
    return PodSet(
        image=system.spec.image or defaults.image,
        agent=defaults.agent,
        platform=system.spec.platform,
        spec_hash=resolved.spec_hash,
        queue=resolved.queue,
        serial=serial,
    )


def replace_all(draft: Draft, keep_pools: bool) -> None:
    """Makes the pods anew from the present spec and this operator's agent, if the spec allows any."""
    size, old = draft.resolved.size, draft.status.pods
    if size is None:
        drop_all(draft)
        return
    _forget_devices(draft)
    _advance_serial(draft)
    pods = new_pod_set(draft.system, draft.resolved, draft.snapshot.defaults, draft.status.pod_serial)
    suits = old is not None and old.platform is pods.platform and draft.status.shape == size
    # Kueue may admit the new pods to another flavor.
    pools = [entry.node_pools for entry in draft.slices] if keep_pools and suits and not pods.queue else []
    slices = tuple(Slice(node_pools=held) for held in pools or [None] * size.slices)
    draft.set(pods=pods, shape=size, slices=slices, simulated=pods.platform is Platform.CPU)


def drop_all(draft: Draft) -> None:
    _forget_devices(draft)
    draft.set(pods=None, slices=None)


def leave_pool(draft: Draft, slice_id: int) -> None:
    _advance_serial(draft)
    kept = {key: serial for key, serial in draft.pods.replaced.items() if not key.startswith(f"{slice_id}/")}
    replaced = kept | {str(slice_id): draft.status.pod_serial}
    draft.set_pods(replaced=replaced, verified=False, unfilled_since=None)
    draft.set_slice(slice_id, Slice())
    _forget_devices(draft)


def replace_workers(draft: Draft, places: Iterable[tuple[int, int]]) -> None:
    if keys := [f"{slice_id}/{worker_id}" for slice_id, worker_id in places]:
        _advance_serial(draft)
        draft.set_pods(
            replaced=draft.pods.replaced | dict.fromkeys(keys, draft.status.pod_serial), verified=False
        )


def _forget_devices(draft: Draft) -> None:
    draft.set(topology=None, coordinator=None, idle_since=None)


def _advance_serial(draft: Draft) -> None:
    draft.set(pod_serial=draft.status.pod_serial + 1)
