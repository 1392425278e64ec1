"""One large pool of light workers. Filling it is slow, so the rows share each time that it is filled."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cluster import Cluster
from benchmarks.scale import meters, plain_pods
from benchmarks.scale.shapes import nearest_shape
from benchmarks.settings import BenchSettings
from benchmarks.system import System, until_operator_acts
from tpusystem.api.common import Json
from tpusystem.model.shape import Shape
from tpusystem.model.wire import pack_hosts

SCREEN_LINES = 50

_LARGE_POOL = "large"


@dataclass(frozen=True)
class BringUp:
    """What it took from apply to Ready."""

    seconds: float
    status_writes: int
    cpu_seconds_per_host: float
    bytes_per_host: float
    """This excludes the host list, which every order has to carry."""


def json_size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))


class ScaleBench:
    def __init__(self, cluster: Cluster, settings: BenchSettings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.small, self.large = map(nearest_shape, settings.hosts)
        self.small_bring_ups: list[BringUp] = []
        self.small_status: Json = {}
        self._model_pod: Json = {}
        self._cycles: list[plain_pods.Cycle] = []
        self._bring_ups: list[BringUp] = []
        self._system: System | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: BenchSettings) -> AsyncIterator["ScaleBench"]:
        async with Cluster.up() as cluster:
            cluster.sandbox.start_light_workers()
            bench = cls(cluster, settings)
            await bench._measure_small()
            cluster.sandbox.add_pool(f"tpu7x:{bench.large.topology}", name=_LARGE_POOL, kubelet=False)
            yield bench

    @property
    def size(self) -> str:
        return f"tpu7x {self.large.topology} ({self.large.hosts:,} hosts)"

    async def baseline(self) -> list[plain_pods.Cycle]:
        if not self._cycles:
            await self.vacate()
            async with self.cluster.without_operator():
                for _ in range(self.settings.scale_repeats):
                    cycle = await plain_pods.cycle(self.cluster, self._model_pod, self.large, _LARGE_POOL)
                    self._cycles.append(cycle)
        return self._cycles

    async def bring_ups(self) -> list[BringUp]:
        while len(self._bring_ups) < self.settings.scale_repeats:
            await self.vacate()
            await self.system()
        return self._bring_ups

    async def system(self) -> System:
        """The large system, Ready."""
        if self._system is None:
            self._system, bring_up = await self._bring_up(self.large)
            self._bring_ups.append(bring_up)
        return self._system

    async def vacate(self) -> None:
        if self._system:
            await self._system.remove()
            self._system = None

    async def cli(self, *arguments: str) -> str:
        """What `tpusystem` prints. It may exit 1 to say that something is wrong."""
        command = [str(Path(sys.executable).with_name("tpusystem")), *arguments]
        environment = self.cluster.sandbox.environment() | {"COLUMNS": "100"}
        done = await asyncio.to_thread(
            subprocess.run, command, env=environment, capture_output=True, text=True
        )
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return done.stdout

    async def _measure_small(self) -> None:
        """Runs first, because the large pool's nodes would add to the small system's cost and hide growth."""
        self.cluster.sandbox.add_pool(f"tpu7x:{self.small.topology}", name="small", kubelet=False)
        for _ in range(self.settings.scale_repeats):
            system, bring_up = await self._bring_up(self.small)
            self.small_bring_ups.append(bring_up)
            self.small_status, self._model_pod = system.status, (await system.pods())[0]
            await system.remove()
        self.cluster.sandbox.remove_pool("small")

    async def _bring_up(self, shape: Shape) -> tuple[System, BringUp]:
        await until_operator_acts(self.cluster)
        system, operator = System.of_shape(self.cluster, shape), await self.cluster.operator()
        writes = await meters.writes(self.cluster)
        cpu, sent, started = meters.cpu_seconds(operator), meters.bytes_written(operator), time.time()
        await system.create()
        seconds = await system.idle() - started
        cpu, sent = meters.cpu_seconds(operator) - cpu, meters.bytes_written(operator) - sent
        writes = await meters.writes(self.cluster) - writes
        beyond_list = sent / shape.hosts - len(pack_hosts(worker["address"] for worker in system.workers))
        if beyond_list <= 0:
            raise RuntimeError("This kernel does not count the bytes that the operator sends.")
        return system, BringUp(seconds, writes["tpusystems/status"], cpu / shape.hosts, beyond_list)
