"""Where every device of a system is: one or more equal slices, as the hosts saw them.

A host, which TensorFlow calls a task, is a JAX process index. On hardware that says nothing about
the host's worker id, its slice or its position.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from tpusystem.model.catalog import format_topology
from tpusystem.model.hosts import HostDevices, TopologyError, group_into_slices, mesh_extent
from tpusystem.model.shape import Coordinates, Extent, Shape
from tpusystem.model.simulation import chips_by_host
from tpusystem.model.topology_proto import TopologyProto

__all__ = ["Core", "HostDevices", "Topology", "TopologyError"]


class Core(NamedTuple):
    """One JAX device: `jax.local_devices(host)[ordinal]`."""

    host: int
    ordinal: int


@dataclass(frozen=True, repr=False)
class Topology:
    """Says where every device of a system is. It does not need JAX.

    Create one with a class method, which checks that the devices form whole slices.
    """

    hosts: tuple[HostDevices, ...]
    """The hosts, by process index."""
    slices: tuple[tuple[HostDevices, ...], ...] = field(compare=False)
    """Each slice's hosts, in ascending process index."""

    @classmethod
    def from_hosts(cls, hosts: Iterable[HostDevices]) -> Topology:
        """Raises `TopologyError`, which names the hosts that stand out."""
        ordered = tuple(sorted(hosts, key=lambda host: host.process_index))
        return cls(ordered, group_into_slices(ordered))

    @classmethod
    def expected(cls, shape: Shape, slices: int = 1) -> Topology:
        """Returns the topology that a system of this shape should have, with hosts in libtpu's order."""
        layout = [shape.host_coordinates(shape.host_origin(index)) for index in range(shape.hosts)]
        return cls.from_hosts(
            HostDevices(slice_index * shape.hosts + index, slice_index, shape.generation.device_kind, places)
            for slice_index in range(slices)
            for index, places in enumerate(layout)
        )

    @classmethod
    def from_devices(cls, devices: Iterable[Any]) -> Topology:
        """Builds it from `jax.devices()`, which are TPUs or the CPU devices of a simulated system."""
        return cls.from_hosts(
            HostDevices.from_devices(chips) if chips else HostDevices(process_index, 0, "", ())
            for process_index, chips in chips_by_host(devices).items()
        )

    @classmethod
    def from_proto(cls, serialized: bytes, device_kind: str = "") -> Topology:
        """Builds one slice from a serialized TopologyProto, which does not include the kind of device."""
        try:
            proto = TopologyProto.parse(serialized)
        except ValueError as error:
            raise TopologyError("TopologyMismatch", f"The TopologyProto is malformed: {error}.") from error
        numbers, per_task = proto.device_coordinates, proto.devices_per_task
        if not numbers:
            raise TopologyError("NoDevices", "The TopologyProto lists no devices.")
        if len(numbers) != proto.num_tasks * per_task * 4:
            raise TopologyError(
                "DeviceCountMismatch",
                f"The TopologyProto has {len(numbers)} coordinates, "
                f"not four for each of {per_task} devices on {proto.num_tasks} tasks.",
            )
        places = tuple(zip(numbers[0::4], numbers[1::4], numbers[2::4], numbers[3::4], strict=True))
        topology = cls.from_hosts(
            HostDevices(task, 0, device_kind, places[task * per_task : (task + 1) * per_task])
            for task in range(proto.num_tasks)
        )
        if topology.mesh_shape != proto.mesh_shape:
            raise TopologyError(
                "TopologyMismatch",
                f"The TopologyProto declares the mesh {format_topology(proto.mesh_shape[:8])}, "
                f"but its devices form {format_topology(topology.mesh_shape)}.",
            )
        return topology

    @classmethod
    def from_status(cls, status: Mapping[str, Any]) -> Topology:
        """Builds it from the `status` of a TPUSystem, as the API server returns it."""
        slices = status.get("slices") or ()
        if not status.get("topology") or not slices or not all(one.get("topologyProto") for one in slices):
            raise TopologyError("NoDevices", "The status has no topology. Wait until the system is Ready.")
        kind = status["topology"].get("deviceKind", "")
        hosts: list[HostDevices] = []
        for slice_index, entry in enumerate(slices):
            tasks = cls.from_proto(base64.b64decode(entry["topologyProto"]), kind).hosts
            known = (worker.get("processIndex") for worker in entry.get("workers") or ())
            indexes = sorted(index for index in known if index is not None)
            if len(indexes) != len(tasks):
                raise TopologyError(
                    "TopologyMismatch",
                    f"Slice {slice_index} has {len(tasks)} hosts in its TopologyProto, "
                    f"but {len(indexes)} workers with a process index.",
                )
            hosts += (
                replace(task, process_index=index, slice_index=slice_index)
                for task, index in zip(tasks, indexes, strict=True)
            )
        return cls.from_hosts(hosts)

    def to_proto(self, slice_index: int = 0) -> bytes:
        """Returns one slice as a serialized TopologyProto, which `tf.tpu.experimental.Topology` reads.

        Its tasks are the slice's hosts, in ascending process index.
        """
        hosts = self.slices[slice_index]
        numbers = tuple(number for host in hosts for place in host.coordinates for number in place)
        return TopologyProto(self.mesh_shape, len(hosts), self.devices_per_host, numbers).serialize()

    @cached_property
    def mesh_shape(self) -> Extent:
        """The size of one slice along x, y, z and core."""
        return mesh_extent(self.slices[0])

    @property
    def host_shape(self) -> Extent:
        """The size of one host's part of the slice, along the same axes."""
        return self.hosts[0].shape

    @property
    def device_kind(self) -> str:
        """JAX's name for the devices, such as `TPU v5 lite`."""
        return self.hosts[0].device_kind

    @property
    def devices_per_host(self) -> int:
        """The number of JAX devices on each host."""
        return len(self.hosts[0].coordinates)

    @property
    def num_slices(self) -> int:
        """The number of slices."""
        return len(self.slices)

    @property
    def num_hosts(self) -> int:
        """The number of hosts, over all slices."""
        return len(self.hosts)

    @property
    def num_devices(self) -> int:
        """The number of JAX devices, over all slices."""
        return self.num_hosts * self.devices_per_host

    @property
    def num_chips(self) -> int:
        """The number of chips, over all slices."""
        return self.num_devices // self.mesh_shape[3]

    def core_at(self, coordinates: Sequence[int], slice_index: int = 0) -> Core:
        """Returns the host and the ordinal of the device at x, y, z and core."""
        try:
            return self._cores[slice_index][tuple(coordinates)]
        except KeyError:
            raise IndexError(
                f"{self!r} has no device at {list(coordinates)} in slice {slice_index}."
            ) from None

    def coordinates_of(self, host: int, ordinal: int) -> Coordinates:
        """Returns a device's x, y, z and core within its host's slice."""
        if not (0 <= host < self.num_hosts and 0 <= ordinal < self.devices_per_host):
            raise IndexError(f"{self!r} has no device {ordinal} on host {host}.")
        return self.hosts[host].coordinates[ordinal]

    @cached_property
    def _cores(self) -> dict[int, dict[tuple[int, ...], Core]]:
        return {
            slice_index: {
                place: Core(host.process_index, ordinal)
                for host in hosts
                for ordinal, place in enumerate(host.coordinates)
            }
            for slice_index, hosts in enumerate(self.slices)
        }

    def __repr__(self) -> str:
        return f"Topology(mesh_shape={self.mesh_shape}, slices={self.num_slices}, hosts={self.num_hosts})"
