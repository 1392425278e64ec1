"""Times each link between neighbouring chips, and each host's way to its like in every other slice."""

import math
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tpusystem.model import deep_checks
from tpusystem.model.deep_checks import Chip, LinkTime, Round
from tpusystem_agent.launchers.runtime.deep_check.world import World

_FEWEST_PASSES = 3
_MOST_PASSES = 15
_POLL_SECONDS = 0.0002
# On TPUs a sound link then takes a tenth of a second or so: 8 GiB within a slice, and 512 MiB between two.
_NUMBERS_ON_TPUS = 16 << 20
_EXCHANGES_WITHIN_A_SLICE = 128
_EXCHANGES_BETWEEN_SLICES = 8


def time_all(world: World, wraps: Sequence[bool]) -> tuple[LinkTime, ...]:
    """Each link gets its best time. While some look slow there are more passes, as a host may be busy."""
    # Of a chip's two devices, the first stands for it.
    places = {world.chip_of[device]: at for at, device in reversed(list(enumerate(world.devices)))}
    data = world.on_each_device(np.zeros(_NUMBERS_ON_TPUS if world.on_tpu else 4096, np.float32))
    rounds = [
        *deep_checks.rounds_within_slices(list(places), wraps),
        *deep_checks.rounds_between_slices(1 + max(chip.slice for chip in places), _first_chips(world)),
    ]
    programs = [_compile(world, places, one, data) for one in rounds]
    best: dict[tuple[Chip, Chip], float] = {}
    for passes in range(1, _MOST_PASSES + 1):
        for pairs, program in zip(rounds, programs, strict=True):
            seconds = _time(world, program, data)
            for here, there in (*pairs, *(pair[::-1] for pair in pairs)):
                if (device := world.devices[places[here]]) in seconds:
                    best[here, there] = min(best.get((here, there), math.inf), seconds[device])
        spread = max(best.values(), default=0) - min(best.values(), default=0)
        if not world.gather(
            np.array([passes < _FEWEST_PASSES or spread > deep_checks.SLOW_BY_SECONDS / 2])
        ).any():
            break
    return tuple(
        LinkTime(here.position, *there, round(seconds, 6)) for (here, there), seconds in best.items()
    )


def _first_chips(world: World) -> list[tuple[int, ...]]:
    """The position of one chip of each host."""
    first: dict[int, tuple[int, ...]] = {}
    for device, chip in world.chip_of.items():
        first[device.process_index] = min(first.get(device.process_index, chip.position), chip.position)
    return sorted(set(first.values()))


def _compile(world: World, places: dict[Chip, int], pairs: Round, data: jax.Array) -> jax.stages.Compiled:
    both_ways = [(places[a], places[b]) for pair in pairs for a, b in (pair, pair[::-1])]
    is_within = pairs[0][0].slice == pairs[0][1].slice
    count = (_EXCHANGES_WITHIN_A_SLICE if is_within else _EXCHANGES_BETWEEN_SLICES) if world.on_tpu else 1

    def exchange(block: jax.Array) -> Any:
        return jax.lax.fori_loop(
            0, count, lambda _, sent: jax.lax.ppermute(sent, world.axis, both_ways), block
        )

    return world.lower(exchange, data).compile()


def _time(world: World, program: jax.stages.Compiled, data: jax.Array) -> dict[Any, float]:
    """How long each of this host's devices took. Waiting for one would hide when the others were done."""
    world.gather(np.zeros(1, np.int32))
    start, seconds = time.perf_counter(), {}
    result = program(data)
    pending = {shard.device: shard.data for shard in result.addressable_shards}
    while pending:
        for device in [device for device, block in pending.items() if block.is_ready()]:
            seconds[device] = time.perf_counter() - start
            del pending[device]
        time.sleep(_POLL_SECONDS)
    # An array whose computation has failed counts as ready, and raises only here.
    result.block_until_ready()
    return seconds
