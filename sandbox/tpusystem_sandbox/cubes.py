"""A simulated cube's partitions, and the labels by which GKE describes them."""

import hashlib
from collections.abc import Sequence

from tpusystem.model import cubes

SPEC = "cube"
"""What people write for a pool that is a cube."""
HOSTS = cubes.HOSTS_IN[cubes.CUBE]
POSITION = "sandbox.tpusystem.dev/position"
"""A node's place in its Slice. Real chips know theirs, and light workers read it here."""
STATES = (cubes.HEALTHY, cubes.DEGRADED, cubes.UNHEALTHY)
"""The best first."""


def is_cube(spec: str) -> bool:
    return spec.strip().lower() == SPEC


def partition_id(pool: str, topology: str, index: int) -> str:
    """Of the partition that holds the pool's node with this index. As on GKE, an id says nothing."""
    return hashlib.sha256(f"{pool}/{topology}/{index // cubes.HOSTS_IN[topology]}".encode()).hexdigest()[:32]


def labels_at_boot(pool: str, index: int) -> dict[str, str]:
    ids = {cubes.id_label(topology): partition_id(pool, topology, index) for topology in cubes.HOSTS_IN}
    states = state_labels([cubes.HEALTHY] * HOSTS, index)
    return {cubes.MODE: cubes.PROVISION_ONLY, cubes.BLOCK: "block-0", **ids, **states}


def state_labels(host_states: Sequence[str], index: int) -> dict[str, str]:
    """Each partition is as bad as its worst host."""
    labels = {}
    for topology, hosts in cubes.HOSTS_IN.items():
        first = index - index % hosts
        labels[cubes.state_label(topology)] = max(host_states[first : first + hosts], key=STATES.index)
    return labels
