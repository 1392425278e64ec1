"""The known-answer checks: what each device is given, what it computes, and what must come out.

Every value is a small whole number, which TPUs compute exactly, so answers are compared for equality.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpusystem.model.checks import ALL_REDUCE, ARITHMETIC, MATMUL, RING_PERMUTE

if hasattr(jax, "shard_map"):
    shard_map: Any = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map

_AXIS = "devices"

Block = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Check:
    name: str
    given: Callable[[int], Block]
    """The input of the device at this place in the ring."""
    compute: Callable[[jax.Array], jax.Array]
    expected: Callable[[int], Block]
    work: float = 0
    """A device's operations or bytes, for a check that reports a rate."""
    timings: int = 0


def sharding_over(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (_AXIS,)), PartitionSpec(_AXIS))


def compile_check(check: Check, devices: Sequence[Any]) -> jax.stages.Compiled:
    sharding, block = sharding_over(devices), check.given(0)
    on_each = shard_map(
        lambda blocks: check.compute(blocks[0])[None],
        mesh=sharding.mesh,
        in_specs=sharding.spec,
        out_specs=sharding.spec,
    )
    argument = jax.ShapeDtypeStruct((len(devices), *block.shape), block.dtype, sharding=sharding)
    return jax.jit(on_each).lower(argument).compile()


def local_checks(on_tpu: bool) -> list[Check]:
    """These need no peer, so a wrong answer here is this host's own."""
    size = 4096 if on_tpu else 128
    # A matrix of rank one has a square that is known without multiplying it out.
    column, row = 1 + np.arange(size, dtype=np.float32) % 2, 1 + np.arange(size, dtype=np.float32) % 3
    matrix = cache(lambda: np.outer(column, row))
    square = cache(lambda: matrix() * row.dot(column))
    return [
        Check(
            ARITHMETIC,
            given=lambda _: np.ones((2, 3, 3), np.float32),
            compute=lambda xy: 3 * xy[0] + xy[1],
            expected=lambda _: np.full((3, 3), 4, np.float32),
        ),
        Check(
            MATMUL,
            given=lambda _: matrix(),
            compute=lambda a: jnp.matmul(a, a, precision="default"),
            expected=lambda _: square(),
            work=2.0 * size**3,
            timings=5,
        ),
    ]


def collective_checks(on_tpu: bool, count: int) -> list[Check]:
    length = 1 << (22 if on_tpu else 10)
    ring = [(place, (place + 1) % count) for place in range(count)]
    return [
        Check(
            ALL_REDUCE,
            given=lambda place: np.full(length, place + 1, np.int32),
            compute=lambda values: jax.lax.psum(values, _AXIS),
            expected=lambda _: np.full(length, count * (count + 1) // 2, np.int32),
            work=4.0 * length,
            timings=1,
        ),
        Check(
            RING_PERMUTE,
            given=lambda place: np.full(128, place + 1, np.int32),
            compute=lambda values: jax.lax.ppermute(values, _AXIS, ring),
            expected=lambda place: np.full(128, (place - 1) % count + 1, np.int32),
        ),
    ]
