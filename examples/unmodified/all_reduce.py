"""An ordinary multi-host JAX script: each device holds a different number, and all learn the sum."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()

count = jax.device_count()
mesh = Mesh(np.array(jax.devices()), ("devices",))
numbers = np.arange(1, count + 1)
spread = jax.make_array_from_callback(
    numbers.shape, NamedSharding(mesh, PartitionSpec("devices")), numbers.__getitem__
)
total = int(jax.jit(jax.numpy.sum, out_shardings=NamedSharding(mesh, PartitionSpec()))(spread))

print(f"process {jax.process_index()} of {jax.process_count()}: the sum over {count} devices is {total}")
if total != numbers.sum():
    raise SystemExit(f"The sum should be {numbers.sum()}.")
