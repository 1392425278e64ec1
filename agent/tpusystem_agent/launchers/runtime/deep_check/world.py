"""All of the world's devices with their chips, and programs that run on each of them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from tpusystem.model.deep_checks import Chip
from tpusystem.program.devices import read_host
from tpusystem_agent.launchers.runtime.checks import Block, shard_map, sharding_over


class World:
    """Every program runs on all devices. The TPU compiler may refuse one that has none in slice 0."""

    def __init__(self, slice_id: int) -> None:
        self.local, self.devices = jax.local_devices(), jax.devices()
        self.on_tpu = self.local[0].platform == "tpu"
        self._sharding = sharding_over(self.devices)
        [self.axis] = self._sharding.mesh.axis_names
        host = read_host(self.local, slice_id)
        own = [(one.id, host.slice_index, *at) for one, at in zip(self.local, host.coordinates, strict=True)]
        rows = {
            row[0]: row[1:]
            for of_a_host in self.gather(np.array(own, np.int32)).tolist()
            for row in of_a_host
        }
        self.chip_of = {one: Chip(rows[one.id][0], tuple(rows[one.id][1:4])) for one in self.devices}

    def gather(self, own: Block) -> Block:
        """Every host's, by process. It is also a barrier."""
        return np.asarray(process_allgather(own)).reshape(-1, *own.shape)

    def on_each_device(self, block: Block) -> jax.Array:
        blocks = [jax.device_put(block[None], device) for device in self.local]
        shape = (len(self.devices), *block.shape)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, blocks)

    def lower(self, compute: Callable[..., jax.Array], *arguments: Any) -> jax.stages.Lowered:
        """`compute` sees one device's blocks."""
        spec = self._sharding.spec
        on_each = shard_map(
            lambda *blocks: compute(*(block[0] for block in blocks))[None],
            mesh=self._sharding.mesh,
            in_specs=spec,
            out_specs=spec,
        )
        return jax.jit(on_each).lower(*arguments)
