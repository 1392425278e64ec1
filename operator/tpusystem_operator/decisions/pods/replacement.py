"""Replaces pods by giving their slots new names. The old pods are then deleted, and new ones are created."""

from collections.abc import Iterable

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import FormedBy, PodSet, Slice, Spare
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem.version import VERSION
from tpusystem_operator.decisions.pods import storage
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.snapshot import Defaults
from tpusystem_operator.namespace_storage import NamespaceStorage
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.resolved_spec import ResolvedSpec


def new_pod_set(
    system: TPUSystem,
    resolved: ResolvedSpec,
    defaults: Defaults,
    serial: int,
    available: NamespaceStorage | None = None,
    on_cubes: bool = False,
) -> PodSet:
    mounted = storage.for_new_pods(system.spec, available)
    return PodSet(
        image=system.spec.image or defaults.image,
        agent=defaults.agent,
        agent_updates=True,
        agent_version=VERSION,
        platform=system.spec.platform,
        spec_hash=resolved.spec_hash,
        queue=resolved.queue,
        claim=mounted.claim if mounted else None,
        serial=serial,
        slices_formed_by=FormedBy.OPERATOR if on_cubes else None,
    )


def replace_all(draft: Draft, keep_pools: bool, adopts: bool = False) -> None:
    """Replaces all pods, using the present spec and this operator's agent, if the spec allows any.

    `adopts` says that the pods exist already, and so have their storage.
    """
    if draft.is_spare:
        leave_pool(draft, 0)
        return
    size, old = draft.resolved.size, draft.status.pods
    if old and not adopts and storage.is_withdrawn(draft):
        message = f"The claim {RUNS_CLAIM} was deleted or lost. New pods will not have what is stored on it."
        draft.add_event(EventReason.STORAGE_GONE, message, warning=True)
    obstacle = None if adopts else storage.obstacle_to_new_pods(draft)
    if size is None or obstacle:
        # Without pods, a system that waits for its storage keeps no pool from others.
        drop_all(draft)
        return
    _forget_devices(draft)
    advance_serial(draft)
    defaults, available = draft.snapshot.defaults, draft.snapshot.storage
    pods = new_pod_set(
        draft.system,
        draft.resolved,
        defaults,
        draft.status.pod_serial,
        available,
        draft.snapshot.cubes.are_for_it,
    )
    if old and old.spec_hash == pods.spec_hash:
        # The cluster has taught us these, and the spec does not say them.
        pods = pods.model_copy(update={"queue": old.queue, "pinned_by_node": old.pinned_by_node})
    suits = old is not None and draft.status.shape == size
    suits = (
        suits
        and old is not None
        and (old.platform, old.slices_formed_by) == (pods.platform, pods.slices_formed_by)
    )
    # Kueue may admit the new pods to another flavor.
    entries = (*draft.slices, *(draft.status.spares or ())) if keep_pools and suits and not pods.queue else ()
    places = [entry.place for entry in sorted(entries, key=lambda entry: entry.node_pools is None)]
    slices = tuple(Slice(**place) for place in (places + [{}] * size.slices)[: size.slices])
    drop_spares(draft)
    kept = enumerate(places[size.slices :], size.slices)
    spares = tuple(Spare(id=slice_id, epoch=draft.status.epoch, **place) for slice_id, place in kept)
    draft.set(
        pods=pods, shape=size, slices=slices, spares=spares or None, simulated=pods.platform is Platform.CPU
    )


def drop_all(draft: Draft) -> None:
    _forget_devices(draft)
    drop_spares(draft)
    draft.set(pods=None, slices=None)


def drop_spares(draft: Draft) -> None:
    """Drops the spares between epochs. The epoch is raised so that their agents do not seem to be ahead."""
    epoch = max([draft.status.epoch, *(spare.epoch for spare in draft.status.spares or ())])
    draft.set(spares=None, epoch=epoch)


def rename_slice(draft: Draft, slice_id: int) -> None:
    advance_serial(draft)
    kept = {key: serial for key, serial in draft.pods.replaced.items() if not key.startswith(f"{slice_id}/")}
    draft.set_pods(replaced=kept | {str(slice_id): draft.status.pod_serial})


def leave_pool(draft: Draft, slice_index: int) -> None:
    rename_slice(draft, draft.status.member_ids[slice_index])
    draft.set_pods(verified=False, unfilled_since=None)
    draft.set_slice(slice_index, Slice())
    _forget_devices(draft)


def replace_workers(draft: Draft, places: Iterable[tuple[int, int]]) -> None:
    ids = draft.status.member_ids
    if keys := [f"{ids[slice_index]}/{worker_id}" for slice_index, worker_id in places]:
        advance_serial(draft)
        draft.set_pods(
            replaced=draft.pods.replaced | dict.fromkeys(keys, draft.status.pod_serial), verified=False
        )


def _forget_devices(draft: Draft) -> None:
    draft.set(topology=None, coordinator=None, idle_since=None)


def advance_serial(draft: Draft) -> None:
    draft.set(pod_serial=draft.status.pod_serial + 1)
