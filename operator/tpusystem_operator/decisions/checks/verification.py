"""Publishes the topology that the runtimes saw, once all have passed the checks."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.observed import topology_proto, topology_status
from tpusystem.model.catalog import format_topology
from tpusystem.model.reports import Evidence, Reason
from tpusystem.model.topology import HostDevices, Topology, TopologyError
from tpusystem_operator.decisions.diagnosis.blame import NO_CULPRIT, Verdict
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.text import as_text
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, SystemReason

_KIND_LIMIT = 64


def has_passed(worker: WorkerState) -> bool:
    return worker.report is not None and worker.report.checked_round >= 0


def progress(draft: Draft, hosts_passed: int) -> SystemProgress:
    message = f"{hosts_passed} of {draft.hosts} hosts have passed the checks."
    return SystemProgress(waiting=Remark(SystemReason.CHECKING, message), hosts_passed=hosts_passed)


def observe(draft: Draft, workers: Sequence[WorkerState]) -> Topology | Verdict:
    hosts = [_host_of(worker) for worker in workers]
    try:
        topology = Topology.from_hosts(hosts)
    except TopologyError as error:
        odd = set(error.process_indexes)
        culprits = [worker for worker, host in zip(workers, hosts, strict=True) if host.process_index in odd]
        return Verdict(
            Reason(error.reason), Evidence.OWN, str(error) if culprits else f"{error} {NO_CULPRIT}", culprits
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


def publish(draft: Draft, workers: Sequence[WorkerState], topology: Topology) -> None:
    hosts = iter(map(_host_of, workers))
    slices = []
    for slice_index, entry in enumerate(draft.slices):
        placed = tuple(
            worker.model_copy(update={"process_index": host.process_index, "origin": host.origin})
            for worker, host in zip(entry.workers or (), hosts, strict=False)
        )
        proto = topology_proto(topology, slice_index)
        slices.append(entry.model_copy(update={"workers": placed, "topology_proto": proto}))
    draft.set(
        slices=tuple(slices),
        topology=topology_status(topology, draft.shape),
        verified_epoch=draft.status.epoch,
    )
    draft.set_pods(verified=True)
    draft.set_recovery(attempts=0, since=None, not_before=None)


def _host_of(worker: WorkerState) -> HostDevices:
    host = worker.report.host if worker.report else None
    if host is None:
        return HostDevices(-1, worker.slice_index, "", ())
    return replace(host, slice_index=worker.slice_index, device_kind=as_text(host.device_kind, _KIND_LIMIT))
