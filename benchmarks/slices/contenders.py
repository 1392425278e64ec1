"""The ways to run four slices on Spot. Each has pools of its own, and notes its attempts as they happen."""

import asyncio
import math
from abc import ABC, abstractmethod
from dataclasses import replace

from benchmarks.cluster import Cluster, Watch
from benchmarks.cpu.jobs import Jobs
from benchmarks.shared_folder import SharedFolder
from benchmarks.slices.spot_model import Change, SpotAttempt
from benchmarks.system import System, new_name
from tpusystem.model.shape import resolve_shape

SLICES = 4

_OWNER = "contender"
_TOPOLOGY = "2x4"

Working = tuple[object, set[int]]
"""A value that identifies the attempt, and the pools that it is on."""


class Contender(ABC):
    def __init__(self, cluster: Cluster, generation: str, pools: int) -> None:
        self.pools = range(pools)
        self.attempts: list[SpotAttempt] = []
        self._cluster, self._generation = cluster, generation
        self._name = new_name("spot")
        self._up_since: dict[int, float] = {}
        self._latest: object = None
        self._in_use: set[int] = set()

    async def start(self) -> None:
        for pool in self.pools:
            await self.apply(Change(-math.inf, pool, is_up=True))

    async def apply(self, change: Change) -> None:
        sandbox, name = self._cluster.sandbox, f"{self._name}-{change.pool}"
        if change.is_up:
            shape, labels = f"{self._generation}:{_TOPOLOGY}", {_OWNER: self._name}
            await asyncio.to_thread(sandbox.add_pool, shape, name, labels, kubelet=False)
            self._up_since[change.pool] = change.minute
            return
        del self._up_since[change.pool]
        if change.pool in self._in_use:
            self._in_use = set()
            self.attempts[-1] = replace(self.attempts[-1], end=change.minute, was_lost=True)
        await asyncio.to_thread(sandbox.remove_pool, name)

    def observe(self, minute: float) -> None:
        attempt, pools = self.working() or (None, set())
        if attempt == self._latest and self._in_use:
            self.attempts[-1] = replace(self.attempts[-1], end=minute)
        elif attempt not in (None, self._latest) and pools <= self._up_since.keys():
            self._latest, self._in_use = attempt, pools
            newest = max(self._up_since[pool] for pool in pools)
            self.attempts.append(SpotAttempt(minute, minute, len(pools), newest, was_lost=False))
        else:
            self._in_use = set()

    @abstractmethod
    def working(self) -> Working | None: ...


class OneRun(Contender):
    def __init__(self, cluster: Cluster, spares: int = 0, min_slices: int | None = None) -> None:
        super().__init__(cluster, "v5e", SLICES + spares)
        self._min_slices = min_slices
        spec = {
            "accelerator": self._generation,
            "topology": _TOPOLOGY,
            "slices": SLICES,
            "spareSlices": spares,
            # This is the default of two minutes, as a second stands for a minute.
            "recovery": {"growAfterSeconds": 2},
            "template": {"spec": {"nodeSelector": {_OWNER: self._name}}},
        }
        self._system = System(cluster, spec)

    async def start(self) -> None:
        await super().start()
        await self._system.create()
        await self._system.idle()
        for_ever = ["python", "-m", "sleep", "1000000"]
        await self._system.start_run(
            self._name, for_ever, start="Warm", minSlices=self._min_slices, maxInterruptions=1000
        )

    def working(self) -> Working | None:
        status = self._system.status
        if "activeRun" not in status or "stopping" in status["launch"]:
            return None
        names = (name for entry in status["slices"] for name in entry["nodePools"])
        return status["activeRun"]["attempt"], {int(name.rpartition("-")[2]) for name in names}


class JobPerSlice(Contender):
    """All Jobs go when one pod does, as with JobSet. They are recreated just as the last pool returns."""

    def __init__(self, cluster: Cluster, pods: Watch) -> None:
        # A generation of its own keeps the Jobs off the others' pools.
        super().__init__(cluster, "v6e", SLICES)
        shape = resolve_shape(self._generation, _TOPOLOGY, 4)
        self._jobs = Jobs(cluster, pods, SharedFolder(cluster.scratch / "shared", shape.hosts), shape)
        self._names: tuple[str, ...] = ()

    async def apply(self, change: Change) -> None:
        await super().apply(change)
        await asyncio.gather(*map(self._jobs.remove, self._names))
        starts = (self._jobs.start("steps_until_told") for _ in self.pools)
        self._names = tuple(await asyncio.gather(*starts)) if len(self._up_since) == SLICES else ()

    def working(self) -> Working | None:
        is_running = self._names and all(map(self._jobs.is_running, self._names))
        return (self._names, set(self.pools)) if is_running else None
