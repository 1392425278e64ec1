"""A system's shape and replicas, in the same words whether observed or planned."""

from collections.abc import Iterator

from rich.console import Console

from tpusystem.api.system_status import ReplicationStatus, ShapeStatus, TopologyStatus
from tpusystem.model.assignment import DeviceAssignment
from tpusystem.model.catalog import format_topology
from tpusystem.model.topology import Topology
from tpusystem_cli.console.terminal import count
from tpusystem_cli.views.drawing import terminal as terminal_drawing
from tpusystem_cli.views.drawing.picture import By


def shape_name(shape: ShapeStatus) -> str:
    name = f"{shape.accelerator} {shape.topology}"
    return name if shape.slices == 1 else f"{shape.slices} slices of {name}"


def size(topology: TopologyStatus) -> str:
    return ", ".join(
        [count(topology.hosts, "host"), count(topology.chips, "chip"), count(topology.devices, "device")]
    )


def topology_rows(topology: TopologyStatus) -> Iterator[tuple[str, str]]:
    mesh, host = format_topology(topology.mesh_shape), format_topology(topology.host_shape)
    yield "Size", f"{size(topology)} ({topology.device_kind})"
    yield (
        "Mesh",
        f"{mesh} (x, y, z, core), of which each host has {host}",
    )


def replication_rows(replication: ReplicationStatus) -> Iterator[tuple[str, str]]:
    block = f" ({format_topology(replication.computation_shape)})" if replication.computation_shape else ""
    spread = (
        f"{replication.replicas_per_host} per host" if replication.replicas_per_host else "each spans hosts"
    )
    yield (
        "Replicas",
        f"{replication.replicas:,} of {count(replication.cores_per_replica, 'core')}{block}, {spread}",
    )
    for mode, plan in (
        ("Train", replication.train),
        ("Eval", replication.eval),
        ("Predict", replication.predict),
    ):
        if plan:
            calls = count(plan.input_calls, "input call")
            yield (
                mode,
                f"{calls} with a batch of {plan.input_batch_size}; the model sees {plan.model_batch_size}",
            )


def show_mesh(topology: Topology, assignment: DeviceAssignment | None = None, by: By = "host") -> None:
    Console().print(terminal_drawing.draw(topology, assignment, by))
