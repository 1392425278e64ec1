"""Single-host systems that share a label, and runs for any of them."""

import asyncio
import time
from collections.abc import Iterable

from benchmarks.cluster import RUNS, Cluster
from benchmarks.system import System, manifest, new_name
from tpusystem.api.common import Json
from tpusystem.model.shape import resolve_shape

SHAPE = resolve_shape("v5e", "2x2")
POOL = f"{SHAPE.generation.name}:{SHAPE.topology}"

_SWEEP_TIMEOUT_SECONDS = 1800


class Team:
    def __init__(self, cluster: Cluster, size: int, spec: Json | None = None) -> None:
        self._cluster = cluster
        self._labels = {"team": new_name("team")}
        shape = {"accelerator": SHAPE.generation.name, "topology": SHAPE.topology}
        self.systems = [System(cluster, shape | (spec or {}), labels=self._labels) for _ in range(size)]

    async def __aenter__(self) -> "Team":
        await self.create()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(system.remove() for system in self.systems))

    async def create(self) -> None:
        await asyncio.gather(*(system.create() for system in self.systems))
        await self.idle()

    async def idle(self) -> None:
        for system in self.systems:
            await system.idle()

    async def submit(self, name: str, command: list[str], **spec: object) -> None:
        where = {} if "system" in spec else {"systemSelector": {"matchLabels": self._labels}}
        fields = {"command": command, "start": "Warm", **where, **spec}
        await self._cluster.api.create(RUNS, manifest("TPURun", name, fields))

    async def sweep(self, commands: Iterable[tuple[str, list[str]]]) -> float:
        """The seconds from the first run's creation until the last has succeeded."""
        await self.idle()
        runs, names, started = self._cluster.runs, [], time.time()
        for name, command in commands:
            await self.submit(name, command)
            names.append(name)
        for name in names:
            await self.systems[0].succeeded(name, _SWEEP_TIMEOUT_SECONDS)
        seconds = time.time() - started
        await self._cluster.delete(RUNS)
        await runs.until("the runs to be deleted", lambda: not runs.objects)
        return seconds
