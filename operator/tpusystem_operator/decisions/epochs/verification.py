"""Publishes the topology that the runtimes saw, once all have passed the checks."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.observed import topology_proto, topology_status
from tpusystem.model.catalog import format_topology
from tpusystem.model.reports import Evidence, Reason
from tpusystem.model.topology import HostDevices, Topology, TopologyError
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.workers import WorkerState
from tpusystem_operator.decisions.failures import recovery
from tpusystem_operator.decisions.failures.blame import NOBODY, Verdict
from tpusystem_operator.decisions.status.text import as_text

_KIND_LIMIT = 64


def has_passed(member: WorkerState) -> bool:
    return member.report is not None and member.report.checked_round >= 0


def observe(draft: Draft, crew: Sequence[WorkerState]) -> Topology | Verdict:
    hosts = [_host_of(member) for member in crew]
    try:
        topology = Topology.from_hosts(hosts)
    except TopologyError as error:
        odd = set(error.process_indexes)
        culprits = [member for member, host in zip(crew, hosts, strict=True) if host.process_index in odd]
        return Verdict(
            Reason(error.reason), Evidence.OWN, str(error) if culprits else f"{error} {NOBODY}", culprits
        )
    shape = draft.shape
    if (topology.mesh_shape, topology.host_shape) != (shape.mesh_shape, shape.host_shape):
        message = (
            f"The devices form a {format_topology(topology.mesh_shape)} mesh with "
            f"{format_topology(topology.host_shape)} on each host, but {shape.topology} is "
            f"{format_topology(shape.mesh_shape)} with {format_topology(shape.host_shape)}."
        )
        return Verdict(Reason.TOPOLOGY_MISMATCH, Evidence.OWN, message)
    return topology


def publish(draft: Draft, crew: Sequence[WorkerState], topology: Topology) -> None:
    hosts = iter(map(_host_of, crew))
    slices = []
    for slice_id, entry in enumerate(draft.slices):
        workers = tuple(
            worker.model_copy(update={"process_index": host.process_index, "origin": host.origin})
            for worker, host in zip(entry.workers or (), hosts, strict=False)
        )
        proto = topology_proto(topology, slice_id)
        slices.append(entry.model_copy(update={"workers": workers, "topology_proto": proto}))
    draft.set(
        slices=tuple(slices),
        topology=topology_status(topology, draft.shape),
        verified_epoch=draft.status.epoch,
    )
    draft.set_pods(verified=True)
    recovery.succeed(draft)


def _host_of(member: WorkerState) -> HostDevices:
    host = member.report.host if member.report else None
    if host is None:
        return HostDevices(-1, member.slice_id, "", ())
    return replace(host, slice_index=member.slice_id, device_kind=as_text(host.device_kind, _KIND_LIMIT))
