"""Turns the batches that hosts hold for their replicas into arrays that span the mesh."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpusystem.model.context import ReplicaContext
from tpusystem.model.inputs import InputMode
from tpusystem.program.mesh import MODEL_AXIS, REPLICA_AXIS

_EMPTY_ARRAYS = "jax_enable_empty_arrays"


@dataclass(frozen=True)
class Leaf:
    """One array of one replica's batch."""

    shape: tuple[int, ...]
    dtype: Any


class Assembler:
    """A group is the devices that share a batch: one replica's, or under Broadcast all of them."""

    def __init__(self, context: ReplicaContext, mesh: Mesh) -> None:
        self._mesh = mesh
        self._broadcast = context.input_mode is InputMode.BROADCAST
        self._partition_dims = None if context.runs_on_cpu else context.replication.input_partition_dims
        self._groups = mesh.devices.reshape(1, -1) if self._broadcast else mesh.devices
        self._staging = NamedSharding(
            Mesh(self._groups, ("group", "member")), PartitionSpec("group", "member")
        )
        self._spans_hosts = any(len({device.process_index for device in group}) > 1 for group in self._groups)
        self._local_groups = {
            device: group
            for (group, _), device in np.ndenumerate(self._groups)
            if device.process_index == jax.process_index()
        }
        self._shardings: dict[Leaf, NamedSharding] = {}
        # A host may have none of the mesh's devices, which older releases of JAX allow only on request.
        if not self._local_groups and _EMPTY_ARRAYS in jax.config.values:
            jax.config.update(_EMPTY_ARRAYS, True)

    def assemble(self, leaf: Leaf, batches: Mapping[int, Any]) -> jax.Array:
        """`batches` has an array for each group that this host feeds. Rows come out in replica order."""
        if leaf not in self._shardings:
            self._shardings[leaf] = self._sharding(leaf)
        sharding = self._shardings[leaf]
        if self._spans_hosts:
            relayed: jax.Array = _relay(sharding)(self._stage(leaf, batches))
            return relayed

        rows = leaf.shape[0]
        shape = (len(self._groups) * rows, *leaf.shape[1:])
        shards = []
        for device, index in sharding.addressable_devices_indices_map(shape).items():
            assert index is not None
            group = self._local_groups[device]
            start, stop, _ = index[0].indices(shape[0])
            part = batches[group][(slice(start - group * rows, stop - group * rows), *index[1:])]
            shards.append(jax.device_put(part, device))
        return jax.make_array_from_single_device_arrays(shape, sharding, shards, dtype=leaf.dtype)

    def _stage(self, leaf: Leaf, batches: Mapping[int, Any]) -> jax.Array:
        """[group, member, ...], in which one member of a group holds its batch and the rest hold zeros."""
        waiting = dict(batches)
        shards = [
            jax.device_put(waiting.pop(group)[None, None], device)
            if group in waiting
            else jnp.zeros((1, 1, *leaf.shape), leaf.dtype, device=device)
            for device, group in self._local_groups.items()
        ]
        shape = (*self._groups.shape, *leaf.shape)
        return jax.make_array_from_single_device_arrays(shape, self._staging, shards, dtype=leaf.dtype)

    def _sharding(self, leaf: Leaf) -> NamedSharding:
        """Rows go to replicas. `inputPartitionDims` cuts the arrays of its rank further, among the cores."""
        dims = self._partition_dims
        if dims is None or len(dims) != len(leaf.shape):
            return NamedSharding(
                self._mesh, PartitionSpec() if self._broadcast else PartitionSpec(REPLICA_AXIS)
            )
        if any(length % parts for length, parts in zip(leaf.shape, dims, strict=True)):
            raise ValueError(
                f"replication.inputPartitionDims {list(dims)} does not divide a replica's batch of the shape "
                f"{list(leaf.shape)}. Pad the input, or partition other dimensions."
            )
        cuts = {dim: parts for dim, parts in enumerate(dims) if parts > 1}
        names = {dim: MODEL_AXIS if len(cuts) == 1 else f"{MODEL_AXIS}{dim}" for dim in cuts}
        mesh = self._mesh
        if len(cuts) > 1:
            mesh = Mesh(mesh.devices.reshape(-1, *cuts.values()), (REPLICA_AXIS, *names.values()))
        row_axes = tuple(filter(None, (None if self._broadcast else REPLICA_AXIS, names.get(0))))
        return NamedSharding(mesh, PartitionSpec(row_axes or None, *map(names.get, range(1, len(dims)))))


@functools.lru_cache(maxsize=64)
def _relay(sharding: NamedSharding) -> Any:
    """Sends each group's staged batch to all of its members, over the chips' own links."""

    def spread(staged: jax.Array) -> jax.Array:
        # A sum compiles to one all-reduce. Picking the member by index may gather all the zeros first.
        merged = staged.any(axis=1) if staged.dtype == bool else staged.sum(axis=1, dtype=staged.dtype)
        return merged.reshape(-1, *merged.shape[2:])

    return jax.jit(spread, out_shardings=sharding)
