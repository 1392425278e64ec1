"""Every chip trains the same small model from the same start, again and again, and the results are compared.

Nothing is exchanged within a step, so a result that differs is that chip's own.
"""

import itertools
import time
from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tpusystem.model.deep_checks import WrongSteps
from tpusystem_agent.launchers.runtime.checks import Block
from tpusystem_agent.launchers.runtime.deep_check.world import World

_UPDATES_IN_A_STEP = 4
_SEEDS_IN_A_BATCH = 8
# With two results for each seed, even a slice of one device can be caught out.
_REPEATS = 2
_KINDS_WITH_ONE_CORE = ("TPU v5 lite", "TPU v5e", "TPU v6 lite", "TPU v6e")


class Outcome(NamedTuple):
    steps: int
    sdc_checker: bool
    wrong: tuple[WrongSteps, ...]


def run(world: World, seconds: float, compares_hosts: bool) -> Outcome:
    """It ends early once a chip has been wrong, so that a waiting run cannot come first."""
    width = 2048 if world.on_tpu else 32
    start = np.random.default_rng(0).normal(0, width**-0.5, (2, width, 4 * width)).astype(np.float32)
    weights, seed = world.on_each_device(start), world.on_each_device(np.zeros(1, np.int32))
    step, sdc_checker = _compile_step(world, world.lower(_train, weights, seed))
    digest = world.lower(_digest, weights).compile()

    def digests(number: int) -> list[int]:
        result = digest(step(weights, world.on_each_device(np.full(1, number, np.int32))))
        by_device = {shard.device: int(np.asarray(shard.data)[0]) for shard in result.addressable_shards}
        return [by_device[device] for device in world.local]

    wrong, deadline = np.zeros(len(world.local), int), time.monotonic() + seconds
    for batch in itertools.count(1):
        seeds = range(batch * _SEEDS_IN_A_BATCH, (batch + 1) * _SEEDS_IN_A_BATCH)
        own = np.array([[digests(number) for _ in range(_REPEATS)] for number in seeds], np.uint32)
        everyones = world.gather(own)
        for at, of_a_seed in enumerate(own):
            wrong += _count_outvoted(of_a_seed, everyones[:, at] if compares_hosts else of_a_seed)
        if world.gather(np.array([wrong.any() or time.monotonic() > deadline])).any():
            break
    by_chip: Counter[tuple[int, ...]] = Counter()
    for device, count in zip(world.local, wrong.tolist(), strict=True):
        by_chip[world.chip_of[device].position] += count
    found = tuple(WrongSteps(chip, count) for chip, count in by_chip.items() if count)
    return Outcome(batch * _SEEDS_IN_A_BATCH * _REPEATS, sdc_checker, found)


def sdc_checker_options(device_kind: str) -> dict[str, Any]:
    """XLA then repeats each operation, on the chip's other core if it has one, and halts if they differ."""
    return {
        "xla_tpu_enable_sdc_checker": True,
        "xla_tpu_sdc_check_repeat_count": 1,
        "xla_tpu_sdc_check_halt_on_detection": True,
        "xla_tpu_sdc_replicate_llo": device_kind in _KINDS_WITH_ONE_CORE,
    }


def _compile_step(world: World, lowered: jax.stages.Lowered) -> tuple[jax.stages.Compiled, bool]:
    if world.on_tpu:
        try:
            return lowered.compile(compiler_options=sdc_checker_options(world.local[0].device_kind)), True
        except jax.errors.JaxRuntimeError as error:
            # The report says that the checker was off.
            print(f"This libtpu does not take the options of the SDC checker: {error}", flush=True)
    return lowered.compile(), False


def _count_outvoted(own: Block, votes: Block) -> Block:
    """`own` has a row for each repeat and a column for each device. Without a majority, all are outvoted."""
    values, counts = np.unique(votes, return_counts=True)
    has_majority = 2 * counts.max() > votes.size
    return np.asarray(((own != values[counts.argmax()]) | (not has_majority)).sum(axis=0))


def _train(weights: jax.Array, seed: jax.Array) -> jax.Array:
    """Self-attention and a feed-forward layer use the matrix, vector and memory units as real models do."""
    width = weights.shape[1]
    places = jnp.arange(width * width, dtype=jnp.float32).reshape(width, width)
    rows = jnp.sin(places * (0.37 + 0.001 * (seed[0] % 4096))).astype(jnp.bfloat16)

    def loss(weights: jax.Array) -> jax.Array:
        up, down = weights.astype(jnp.bfloat16)
        mixed = rows + jax.nn.softmax(rows @ rows.T / width) @ rows
        return jnp.mean(jnp.square((jax.nn.gelu(mixed @ up) @ down.T - rows).astype(jnp.float32)))

    for _ in range(_UPDATES_IN_A_STEP):
        weights -= 0.1 * jax.grad(loss)(weights)
    return weights


def _digest(weights: jax.Array) -> jax.Array:
    """With odd factors, any single flipped bit changes the sum."""
    bits = jax.lax.bitcast_convert_type(weights, jnp.uint32).ravel()
    return jnp.sum(bits * (2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1), dtype=jnp.uint32)
