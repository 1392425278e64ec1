"""GKE's dynamic slicing. Each node pool is a cube of 4x4x4 chips, and a `Slice` joins cubes or cuts one."""

from collections.abc import Mapping

from tpusystem.model import labels
from tpusystem.model.shape import Shape

API_VERSION = "accelerator.gke.io/v1beta1"
GENERATION = "tpu7x"
LONGEST_SLICE_NAME = 49

CUBE = "4x4x4"
HOSTS_IN = {"2x2x1": 1, "2x2x2": 2, "2x2x4": 4, "2x4x4": 8, CUBE: 16}
"""By a partition's topology. Each partition is half of the next."""
CHIPS_PER_HOST = 4

MODE = "cloud.google.com/gke-accelerator-topology-mode"
PROVISION_ONLY = "PROVISION_ONLY"
BLOCK = "cloud.google.com/gce-topology-block"
SLICE = "cloud.google.com/gke-tpu-slice"
"""On a node, once its Slice is active."""
SLICE_TOPOLOGY = "cloud.google.com/gke-tpu-slice-topology"
"""An annotation of the pods on a Slice."""

WORKLOAD_NAMESPACE = "accelerator.gke.io/owner-workload-namespace"
WORKLOAD_NAME = "accelerator.gke.io/owner-workload-name"
"""Annotations of a Slice that Google's admission check has formed for a Kueue Workload."""

HEALTHY, DEGRADED, UNHEALTHY = "HEALTHY", "DEGRADED", "UNHEALTHY"
"""States of a partition. A failed optical switch degrades every cube, and they still work."""
ACTIVE, ACTIVE_DEGRADED, FAILED = "ACTIVE", "ACTIVE_DEGRADED", "FAILED"
CREATION_FAILED, DEACTIVATING = "SliceCreationFailed", "DEACTIVATING"
"""States of a Slice, which are the reasons of its Ready condition."""


def id_label(topology: str) -> str:
    return f"cloud.google.com/gke-tpu-partition-{topology}-id"


def state_label(topology: str) -> str:
    return f"cloud.google.com/gke-tpu-partition-{topology}-state"


def is_in_a_cube(node_labels: Mapping[str, str]) -> bool:
    return node_labels.get(MODE) == PROVISION_ONLY and node_labels.get(labels.ACCELERATOR) == GENERATION


def can_be_formed(shape: Shape) -> bool:
    return shape.generation.name == GENERATION and shape.chips_per_host == CHIPS_PER_HOST


def partition_topology(shape: Shape) -> str:
    """A slice is one partition of its own topology, or several whole cubes."""
    return shape.topology if shape.topology in HOSTS_IN else CUBE


def partitions_in(shape: Shape) -> int:
    return shape.hosts // HOSTS_IN[partition_topology(shape)]
