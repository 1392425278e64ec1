"""Which devices form each replica."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

from tpusystem.model.errors import InvalidSpec
from tpusystem.model.ring import ring
from tpusystem.model.shape import Coordinates, Extent, raster
from tpusystem.model.topology import Core, Topology

ONE_CORE: Extent = (1, 1, 1, 1)

# The keys are devices per chip, and then cores per replica. The blocks are TensorFlow's, and follow no
# formula.
_USUAL_BLOCKS: dict[int, dict[int, Extent]] = {
    1: {1: ONE_CORE, 2: (1, 2, 1, 1), 4: (2, 2, 1, 1), 8: (2, 4, 1, 1), 16: (4, 4, 1, 1)},
    2: {1: ONE_CORE, 2: (1, 1, 1, 2), 4: (1, 2, 1, 2), 8: (2, 2, 1, 2), 16: (4, 2, 1, 2)},
}


@dataclass(frozen=True)
class DeviceAssignment:
    """Says which devices form each replica. It does not need JAX."""

    topology: Topology
    computation_shape: Extent
    replicas: tuple[tuple[Core, ...], ...] = field(repr=False)
    """`replicas[r][logical core]`."""

    @classmethod
    def in_host_order(cls, topology: Topology, num_replicas: int | None = None) -> DeviceAssignment:
        """Gives each replica one core, host after host. By default every device is used."""
        cores = itertools.product(range(topology.num_hosts), range(topology.devices_per_host))
        return cls(
            topology, ONE_CORE, tuple((Core(*core),) for core in itertools.islice(cores, num_replicas))
        )

    @classmethod
    def in_ring_order(cls, topology: Topology, computation_shape: Extent) -> DeviceAssignment:
        """Tile each slice with blocks of this shape, in the order of TensorFlow's `device_assignment`."""
        mesh = topology.mesh_shape
        if not _tiles(computation_shape, mesh):
            raise InvalidSpec(
                f"replication.computationShape {list(computation_shape)} does not tile a slice's mesh, "
                f"{list(mesh)}. Make each of its numbers divide the mesh's."
            )
        blocks = _blocks(computation_shape, mesh)
        replicas = tuple(
            tuple(topology.core_at(place, slice_index) for place in block)
            for slice_index in range(topology.num_slices)
            for block in blocks
        )
        return cls(topology, computation_shape, replicas)

    @property
    def num_replicas(self) -> int:
        return len(self.replicas)

    @property
    def cores_per_replica(self) -> int:
        return math.prod(self.computation_shape)

    @cached_property
    def replicas_by_feeding_host(self) -> dict[int, tuple[int, ...]]:
        """The host of a replica's first core feeds it. Hosts and their replicas are in ascending order."""
        fed: dict[int, list[int]] = {}
        for replica, cores in enumerate(self.replicas):
            fed.setdefault(cores[0].host, []).append(replica)
        return {host: tuple(fed[host]) for host in sorted(fed)}

    @cached_property
    def replicas_per_host(self) -> int | None:
        """None when a replica spans hosts."""
        if any(core.host != cores[0].host for cores in self.replicas for core in cores):
            return None
        return max(map(len, self.replicas_by_feeding_host.values()))

    def core(self, replica: int, logical_core: int = 0) -> Core:
        """Returns the host and the ordinal of one of a replica's cores."""
        if not (0 <= replica < self.num_replicas and 0 <= logical_core < self.cores_per_replica):
            raise IndexError(
                f"Replica {replica} has no core {logical_core}: replicas are 0 to {self.num_replicas - 1}, "
                f"and their cores 0 to {self.cores_per_replica - 1}."
            )
        return self.replicas[replica][logical_core]

    def coordinates(self, replica: int, logical_core: int = 0) -> Coordinates:
        """Returns the x, y, z and core of one of a replica's cores."""
        return self.topology.coordinates_of(*self.core(replica, logical_core))

    def to_lists(self) -> list[list[list[int]]]:
        """Returns plain lists for JSON, in which `[replica][logical_core]` is `[host, ordinal]`."""
        return [[list(core) for core in cores] for cores in self.replicas]


def block_for(cores: int, mesh: Extent) -> Extent | None:
    """The usual block of this many cores if it tiles the mesh, or else the most compact one that does."""
    usual = _USUAL_BLOCKS.get(mesh[3], {}).get(cores)
    if usual and _tiles(usual, mesh):
        return usual
    x_sides, y_sides, z_sides, core_sides = (
        [side for side in range(1, min(cores, length) + 1) if length % side == 0] for length in mesh
    )
    fitting = (b for b in itertools.product(x_sides, y_sides, z_sides, core_sides) if math.prod(b) == cores)
    # Prefer whole chips, then compact blocks, then flat ones, because a host's chips share a layer.
    return min(fitting, key=lambda block: (-block[3], sum(block), block[2], block[0]), default=None)


def _tiles(block: Extent, mesh: Extent) -> bool:
    return all(side > 0 and length % side == 0 for side, length in zip(block, mesh, strict=True))


def _blocks(block: Extent, mesh: Extent) -> list[list[Coordinates]]:
    """The places of each block in one slice, by logical core."""
    width, height, depth, cores = block
    grid = (mesh[0] // width, mesh[1] // height, mesh[2] // depth, mesh[3] // cores)
    if cores == mesh[3]:
        cells = [(*cell, 0) for cell in ring(grid[:3])]
        offsets = [(*chip, core) for chip in ring(block[:3]) for core in range(cores)]
    else:
        # Replicas that share chips get no ring: blocks come in device order, and their cores x slowest.
        cells = raster(grid)
        offsets = sorted(raster(block))
    return [
        [(i * width + x, j * height + y, k * depth + z, n * cores + core) for x, y, z, core in offsets]
        for i, j, k, n in cells
    ]
