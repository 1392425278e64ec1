"""A device assignment as a JAX mesh."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tpusystem.model.assignment import DeviceAssignment

REPLICA_AXIS = "replica"
MODEL_AXIS = "model"


def replica_mesh(assignment: DeviceAssignment, devices: Sequence[Any] | None = None) -> Mesh:
    hosts = defaultdict(list)
    for device in jax.devices() if devices is None else devices:
        hosts[device.process_index].append(device)
    topology = assignment.topology
    if any(len(hosts[host]) < topology.devices_per_host for host in range(topology.num_hosts)):
        raise RuntimeError(
            f"The context is for {topology.num_hosts} hosts of {topology.devices_per_host} devices, "
            f"but JAX has {sum(map(len, hosts.values()))} devices. Use tpusystem.initialize() in a run."
        )
    rows = [[hosts[host][ordinal] for host, ordinal in cores] for cores in assignment.replicas]
    return Mesh(np.array(rows), (REPLICA_AXIS, MODEL_AXIS))


def cpu_mesh() -> Mesh:
    return Mesh(np.array([jax.local_devices(backend="cpu")[:1]]), (REPLICA_AXIS, MODEL_AXIS))
