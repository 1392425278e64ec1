"""Reads JAX's device objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tpusystem.model.hosts import HostDevices
from tpusystem.model.simulation import local_chips


def read_host(local_devices: Sequence[Any], slice_index: int) -> HostDevices:
    """This host's part of the topology, from `jax.local_devices()`.

    `slice_index` applies where the devices name no slice. A host without TPU devices gets no
    coordinates, which `Topology.from_hosts` reports as NoDevices.
    """
    if chips := local_chips(local_devices):
        return HostDevices.from_devices(chips, slice_index)
    if not local_devices:
        return HostDevices(0, slice_index, "", ())
    return HostDevices(local_devices[0].process_index, slice_index, local_devices[0].device_kind, ())
