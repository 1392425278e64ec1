"""Several large systems on one operator at once, and a small one that works meanwhile.

Each sample has a cluster of its own, which is quicker than emptying one.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from benchmarks.cluster import Cluster
from benchmarks.rows import Row, Samples, within
from benchmarks.scale import meters, plain_pods
from benchmarks.scale.shapes import nearest_shape
from benchmarks.settings import BenchSettings
from benchmarks.system import System, new_name, until_operator_acts
from tpusystem.api.common import Json
from tpusystem.model.shape import Shape, resolve_shape

log = logging.getLogger(__name__)

_SYSTEMS = 6
_NEIGHBOUR = resolve_shape("v5e", "4x4")
_SECONDS_PER_HOST = 0.15
_QUIET_SAMPLES = 4
"""This many samples are taken for each of `repeats`."""


@dataclass
class _Latencies:
    run: list[float] = field(default_factory=list)
    restart: list[float] = field(default_factory=list)


@dataclass
class _Figures:
    to_ready: list[float] = field(default_factory=list)
    peak_mib: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)
    cpu_ms_when_small: list[float] = field(default_factory=list)
    alone: _Latencies = field(default_factory=_Latencies)
    while_starting: _Latencies = field(default_factory=_Latencies)
    when_ready: _Latencies = field(default_factory=_Latencies)
    model_pod: Json = field(default_factory=dict)


async def fleet(settings: BenchSettings) -> list[Row]:
    small, shape = nearest_shape(settings.hosts[0]), nearest_shape(settings.fleet_hosts // _SYSTEMS)
    ours, plain = _Figures(), []
    for _ in range(settings.fleet_repeats):
        await _with_the_operator(settings, small, shape, ours)
        plain.append(await _without_it(shape, ours.model_pod))
    size = f"{_SYSTEMS * shape.hosts:,} hosts"
    ready = {"systems": Samples(ours.to_ready), "the same pods Running, with no operator": Samples(plain)}
    cpu = {size: Samples(ours.cpu_ms, "ms"), f"{small.hosts} hosts": Samples(ours.cpu_ms_when_small, "ms")}
    rows = [
        within(f"apply to Ready, {size} in {_SYSTEMS} systems", ready, 1.15),
        Row("the operator's peak RSS", max(ours.peak_mib), "MiB", ("<", 1024)),
        within("the operator's CPU time per host, to Ready", cpu, 1.3, "The small system's work is in it."),
    ]
    for when, busy in (("while they start", ours.while_starting), ("once they are Ready", ours.when_ready)):
        for what, name in (("a run's start", "run"), ("a restart in place", "restart")):
            sides = {when: getattr(busy, name), "on an empty cluster": getattr(ours.alone, name)}
            samples = {side: Samples([1000 * one for one in values], "ms") for side, values in sides.items()}
            rows.append(within(f"{what} on {_NEIGHBOUR.hosts} hosts, {when}", samples, 2))
    return rows


async def _with_the_operator(settings: BenchSettings, small: Shape, shape: Shape, figures: _Figures) -> None:
    async with Cluster.up() as cluster:
        cluster.sandbox.start_light_workers()
        await until_operator_acts(cluster)
        operator = await cluster.operator()
        _add_pools(cluster, small, 1)
        for _ in range(settings.repeats):
            system, cpu = System.of_shape(cluster, small), meters.cpu_seconds(operator)
            await system.create()
            await system.idle()
            figures.cpu_ms_when_small.append(1000 * (meters.cpu_seconds(operator) - cpu) / small.hosts)
            figures.model_pod = (await system.pods())[0]
            await system.remove()
        _add_pools(cluster, _NEIGHBOUR, 1)
        await (neighbour := System.of_shape(cluster, _NEIGHBOUR)).create()
        await neighbour.idle()
        for _ in range(_QUIET_SAMPLES * settings.repeats):
            await _work(cluster, neighbour, figures.alone, pause=0.1)

        await asyncio.to_thread(_add_pools, cluster, shape, _SYSTEMS)
        await until_operator_acts(cluster)
        systems, hosts = [System.of_shape(cluster, shape) for _ in range(_SYSTEMS)], _SYSTEMS * shape.hosts
        cpu, started = meters.cpu_seconds(operator), time.time()
        await asyncio.gather(*(system.create() for system in systems))
        ready = asyncio.gather(*(system.idle(seconds=60 + hosts * _SECONDS_PER_HOST) for system in systems))
        while not ready.done():
            await _work(cluster, neighbour, figures.while_starting, pause=hosts / 6000)
        figures.to_ready.append(max(await ready) - started)
        figures.cpu_ms.append(1000 * (meters.cpu_seconds(operator) - cpu) / hosts)
        # This takes long enough for every agent to report again.
        for _ in range(_QUIET_SAMPLES * settings.repeats):
            await _work(cluster, neighbour, figures.when_ready, pause=hosts / 24000)
        figures.peak_mib.append(meters.peak_mib(operator))
        log.info("%s", {name: value for name, value in vars(figures).items() if name != "model_pod"})


async def _without_it(shape: Shape, model: Json) -> float:
    async with Cluster.up() as cluster:
        cluster.sandbox.start_light_workers()
        await cluster.stop_operator()
        pools = await asyncio.to_thread(_add_pools, cluster, shape, _SYSTEMS)
        async with plain_pods.running(cluster, model, shape, pools) as (seconds, _):
            return seconds


async def _work(cluster: Cluster, system: System, latencies: _Latencies, pause: float) -> None:
    """A light worker's run ends as it starts, so its result shows that every host has started it."""
    await asyncio.sleep(pause)
    run, epoch, started = new_name("run"), system.status["epoch"], time.time()
    await system.start_run(run, ["python", "-m", "nothing"], start="Warm", ttlSecondsAfterFinished=1)
    await system.succeeded(run)
    latencies.run.append(time.time() - started)
    await system.idle(after_epoch=epoch)
    await asyncio.sleep(pause)
    epoch, started = system.status["epoch"], time.time()
    await system.reinitialize()
    latencies.restart.append(await system.idle(after_epoch=epoch) - started)


def _add_pools(cluster: Cluster, shape: Shape, count: int) -> list[str]:
    names = [new_name("pool") for _ in range(count)]
    for name in names:
        cluster.sandbox.add_pool(f"{shape.generation.name}:{shape.topology}", name=name, kubelet=False)
    return names
