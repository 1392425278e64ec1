"""How shapes and topologies appear in status, whether observed by the operator or expected by `plan`."""

import base64

from tpusystem.api.system_status import ShapeStatus, TopologyStatus
from tpusystem.model.shape import Shape
from tpusystem.model.topology import Topology


def shape_status(shape: Shape, slices: int) -> ShapeStatus:
    return ShapeStatus(
        accelerator=shape.generation.name,
        topology=shape.topology,
        chips_per_host=shape.chips_per_host,
        slices=slices,
    )


def topology_status(topology: Topology, shape: Shape) -> TopologyStatus:
    return TopologyStatus(
        mesh_shape=topology.mesh_shape,
        host_shape=topology.host_shape,
        hosts=topology.num_hosts,
        chips=topology.num_chips,
        cores=topology.num_chips * shape.generation.cores_per_chip,
        devices=topology.num_devices,
        devices_per_host=topology.devices_per_host,
        device_kind=topology.device_kind,
    )


def topology_proto(topology: Topology, slice_index: int) -> str:
    return base64.b64encode(topology.to_proto(slice_index)).decode()
