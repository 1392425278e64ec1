"""A spare as a system of one slice, so that placement, repair, the checks and blame serve it unchanged."""

from collections.abc import Mapping

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Slice, Spare, SystemStatus
from tpusystem.model import labels
from tpusystem_operator.facts import Pod


def as_a_system(system: TPUSystem, status: SystemStatus, spare: Spare) -> TPUSystem:
    """The view shares the system's pod serials, and what recovery knows of pools and nodes."""
    assert status.pods and status.shape
    own_pods = {
        "verified": spare.ready_since is not None,
        "waiting_since": spare.waiting_since,
        "unfilled_since": spare.unfilled_since,
        "refused": spare.refused,
    }
    own_recovery = {"attempts": spare.attempts, "since": None, "not_before": spare.not_before}
    own = SystemStatus(
        observed_generation=system.metadata.generation,
        epoch=spare.epoch,
        verified_epoch=spare.verified_epoch,
        coordinator=spare.coordinator,
        shape=status.shape.model_copy(update={"slices": 1}),
        slices=(Slice(id=spare.id, workers=spare.workers, **spare.place),),
        pods=status.pods.model_copy(update=own_pods),
        pod_serial=status.pod_serial,
        launch=spare.launch,
        deep_check=spare.deep_check,
        unfiled_incidents=status.unfiled_incidents,
        recovery=status.recovery.model_copy(update=own_recovery),
    )
    # Requests for stacks, checks and surveys are for the members.
    kept = {key: text for key, text in system.metadata.annotations.items() if key == labels.SECRETS_VERSION}
    metadata = system.metadata.model_copy(update={"annotations": kept})
    return system.model_copy(update={"metadata": metadata, "status": own})


def pods_by_spare(status: SystemStatus, pods: Mapping[str, Pod]) -> dict[int | None, Mapping[str, Pod]]:
    """The pods by their spare's id. The members' pods, and those of no slice, are under None."""
    if not status.spares:
        return {None: pods}
    parts: dict[int | None, dict[str, Pod]] = {None: {}, **{spare.id: {} for spare in status.spares}}
    for name, pod in pods.items():
        parts.get(pod.slice_id, parts[None])[name] = pod
    return dict(parts)


def demand_uid(system: TPUSystem, spare: Spare | None) -> str:
    """The key under which placement knows the members, or one spare."""
    return system.metadata.uid + (f"/{spare.id}" if spare else "")
