"""Node pools as people ask for them, and the labels, taints and capacity that GKE gives their nodes."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tpusystem.model.cubes import CUBE, GENERATION
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.labels import ACCELERATOR, NODE_POOL, TOPOLOGY, TPU_RESOURCE
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem_sandbox import cubes
from tpusystem_sandbox.errors import SandboxError

NO_KUBELET = "sandbox.tpusystem.dev/no-kubelet"
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


@dataclass(frozen=True)
class PoolSpec:
    name: str
    shape: Shape | None
    nodes: int
    labels: Mapping[str, str]
    taints: Sequence[Mapping[str, str]]
    kubelet: bool
    is_cube: bool = False

    @property
    def spec(self) -> str:
        if self.is_cube:
            return cubes.SPEC
        shape = self.shape
        return f"{shape.generation.name}:{shape.topology}:{shape.chips_per_host}" if shape else "cpu"

    def node_labels(self, node: str) -> dict[str, str]:
        labels = {"kubernetes.io/hostname": node, NODE_POOL: self.name}
        # Without the beta forms, the node controller would add them to each node in turn.
        for prefix in ("kubernetes.io", "beta.kubernetes.io"):
            labels[f"{prefix}/os"] = "linux"
            labels[f"{prefix}/arch"] = "arm64" if platform.machine() == "aarch64" else "amd64"
        if self.shape:
            labels[ACCELERATOR] = self.shape.generation.label
            if self.is_cube:
                labels |= cubes.labels_at_boot(self.name, int(node.rpartition("-")[2]))
            else:
                labels[TOPOLOGY] = self.shape.topology
        if not self.kubelet:
            labels[NO_KUBELET] = "true"
        return {**labels, **self.labels}

    def node_taints(self) -> list[Mapping[str, str]]:
        reserved = {"key": TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}
        return [reserved, *self.taints] if self.shape else list(self.taints)

    def capacity(self) -> dict[str, str]:
        """Claims a real TPU host's capacity, so that real requests fit. This machine need not have it."""
        capacity = {"cpu": "224", "memory": "960Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        return {**capacity, TPU_RESOURCE: str(self.shape.chips_per_host)} if self.shape else capacity


@dataclass(frozen=True)
class PoolSummary:
    name: str
    spec: str
    nodes: list[str]
    faults: dict[str, list[str]]


def parse_pool(
    spec: str,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[str | Mapping[str, str]] | None = None,
    nodes: int | None = None,
    kubelet: bool = True,
) -> PoolSpec:
    is_cube = cubes.is_cube(spec)
    shape = _parse_shape(f"{GENERATION}:{CUBE}" if is_cube else spec)
    hosts = shape.hosts if shape else 1
    if nodes is not None and nodes < 1:
        raise SandboxError(f"A pool needs at least one node, not {nodes}.")
    if hosts > 1 and nodes not in (None, hosts):
        raise SandboxError(f"A {spec} pool is one slice of {hosts} nodes. Add more pools for more slices.")
    if name is None and is_cube:
        name = cubes.SPEC
    elif name is None:
        name = f"{shape.generation.name}-{shape.topology}" if shape else "cpu"
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", name):
        raise SandboxError(
            f"{name!r} is not a pool name. Use up to 40 lower-case letters, digits and hyphens."
        )
    parsed = [_parse_taint(taint) if isinstance(taint, str) else taint for taint in taints or ()]
    return PoolSpec(name, shape, nodes or hosts, labels or {}, parsed, kubelet, is_cube)


def _parse_shape(spec: str) -> Shape | None:
    if spec.strip().lower() == "cpu":
        return None
    parts = re.fullmatch(r"([^:]+)(?::([^:]+)(?::([0-9]{1,4}))?)?", spec)
    if not parts:
        raise SandboxError(f"{spec!r} is not a pool. Write v5e:4x4, v5e:2x4:8, v5litepod-16, cube or cpu.")
    try:
        return resolve_shape(parts[1], parts[2], int(parts[3]) if parts[3] else None)
    except InvalidSpec as error:
        raise SandboxError(str(error)) from error


def _parse_taint(text: str) -> dict[str, str]:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    if not key or effect not in EFFECTS:
        raise SandboxError(
            f"{text!r} is not a taint. Write KEY[=VALUE]:EFFECT, with one of {', '.join(EFFECTS)}."
        )
    return {"key": key, "value": value, "effect": effect}
