"""How long one round of placement takes on a cluster of cubes, where systems of all shapes compete.

The nodes, systems and pods are made up and put straight into the operator's cache, with no cluster.
"""

import time
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

from benchmarks.placement import add_waiting_system, metadata_of, own_affinity
from benchmarks.rows import Row, Samples
from benchmarks.settings import BenchSettings
from tpusystem.api.common import Json
from tpusystem.model import cubes, labels
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.resources import NODES
from tpusystem_operator.placer import Placer

_SYSTEMS, _CUBES = 1000, 144
_MIXED = ("2x2x1", "2x2x2", "2x2x1", "2x2x4", "2x4x4", "4x4x4", "2x2x2", "4x4x8", "4x8x8", "8x8x8")


class _Case(NamedTuple):
    topologies: tuple[str, ...]
    template: Callable[[int], Json]


_CASES = {
    "mixed shapes": _Case(_MIXED, lambda number: {}),
    "mixed shapes, each with an affinity of its own": _Case(_MIXED, own_affinity),
    "single hosts, which all fit": _Case(("2x2x1",), lambda number: {}),
}


async def cube_placement(settings: BenchSettings) -> list[Row]:
    sides: dict[str, Samples] = {}
    for name, case in _CASES.items():
        cache = _cluster(case)
        wall, cpu = zip(*(_one_round(cache) for _ in range(settings.repeats)), strict=True)
        sides |= {name: Samples(wall), f"{name}, CPU time": Samples(cpu)}
    title = f"placing {_SYSTEMS:,} waiting systems over {_CUBES} free cubes, in the slowest case"
    return [Row(title, max(sides[name].median for name in _CASES), "s", ("<", 1), sides)]


def _one_round(cache: Cache) -> tuple[float, float]:
    """Seconds on the clock and of CPU time. A new placer sorts the nodes too, as after any has changed."""
    placer, started, cpu_started = Placer(cache), time.perf_counter(), time.process_time()
    placer.refresh(time.time())
    offers = [placer.offer_for(system) for system in cache.systems.values()]
    seconds = time.perf_counter() - started, time.process_time() - cpu_started
    granted = [name for offer in offers if offer for one in offer.slices for name in one.partitions]
    if len(granted) != len(set(granted)) or len(granted) < _CUBES // 2:
        raise RuntimeError(f"{len(granted)} partitions were granted, {len(set(granted))} of them different.")
    return seconds


def _cluster(case: _Case) -> Cache:
    cache = Cache(wake=lambda key: None, placement_changed=lambda: None, forms_slices=True)
    ready = {"allocatable": {labels.TPU_RESOURCE: "4"}, "conditions": [{"type": "Ready", "status": "True"}]}
    for cube in range(_CUBES):
        for host in range(cubes.HOSTS_IN[cubes.CUBE]):
            metadata = metadata_of(f"node-{cube}-{host}") | {"labels": _labels(cube, host)}
            cache.put(NODES, {"metadata": metadata, "status": ready})
    for number, topology in zip(range(_SYSTEMS), cycle(case.topologies)):
        spec = {"accelerator": cubes.GENERATION, "topology": topology, "template": case.template(number)}
        add_waiting_system(cache, f"system-{number:04}", spec, on_cubes=True)
    return cache


def _labels(cube: int, host: int) -> dict[str, str]:
    own = {
        labels.ACCELERATOR: cubes.GENERATION,
        labels.NODE_POOL: f"cube-{cube:03}",
        cubes.MODE: cubes.PROVISION_ONLY,
        cubes.BLOCK: "block",
        "zone": "first-half" if cube < _CUBES / 2 else "second-half",
    }
    for topology, hosts in cubes.HOSTS_IN.items():
        own[cubes.id_label(topology)] = f"{cube:03}-{topology}-{host // hosts}"
        own[cubes.state_label(topology)] = cubes.HEALTHY
    return own
