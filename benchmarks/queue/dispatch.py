"""What one run's ending costs while every system is busy, with a short queue and with a long one."""

import asyncio
import itertools
import time

from benchmarks.cluster import RUNS, Cluster
from benchmarks.queue.team import POOL, Team
from benchmarks.rows import Row, Samples, within
from benchmarks.scale import meters
from benchmarks.settings import BenchSettings
from benchmarks.system import new_name
from tpusystem.api.common import Json

_FOR_EVER = ["python", "-m", "sleep", "1000000"]
_SHORT_QUEUE = 50
_OWNERS = 10
_DISPATCHES_PER_REPEAT = 8
_QUIET_SECONDS = 0.2


async def dispatch(settings: BenchSettings) -> list[Row]:
    async with Cluster.up({"ownerPolicy": {"exemptGroups": ["system:masters"]}}) as cluster:
        cluster.sandbox.start_light_workers()
        cluster.sandbox.add_pool(POOL, nodes=settings.queue_systems, kubelet=False)
        team = Team(cluster, settings.queue_systems)
        await team.create()
        queue = _Queue(cluster, team)
        await queue.occupy_every_system()
        sides, rewritten = {}, 0
        for length in (_SHORT_QUEUE, settings.queued_runs):
            await queue.fill(length)
            samples = [await queue.dispatch_one() for _ in range(settings.repeats * _DISPATCHES_PER_REPEAT)]
            sides[f"{length:,} queued"] = Samples([seconds for seconds, _ in samples])
            rewritten += sum(others for _, others in samples)
        memory = meters.peak_mib(await cluster.operator())
    note = f"Half of the runs name a system and half have a selector, from {_OWNERS} owners."
    title = f"from a run's end to the next one's start, on one of {settings.queue_systems} systems"
    return [
        within(title, dict(reversed(sides.items())), 2, note),
        Row("other runs that were written meanwhile", rewritten, "runs", ("<=", 0)),
        Row("the operator's peak memory", memory, "MiB", None),
    ]


class _Queue:
    def __init__(self, cluster: Cluster, team: Team) -> None:
        self._cluster = cluster
        self._team = team
        self._numbers = itertools.count()
        self._turns = itertools.cycle(team.systems)
        self._length = self._waiting = 0

    async def occupy_every_system(self) -> None:
        for system in self._team.systems:
            await self._team.submit(new_name("first"), _FOR_EVER, system=system.name)
        await self._cluster.systems.until(
            "every system to be busy", lambda: all("activeRun" in one.status for one in self._team.systems)
        )

    async def fill(self, length: int) -> None:
        self._length, names, systems = length, [], self._team.systems
        while self._waiting < length:
            number, name = next(self._numbers), new_name("run")
            where = {"system": systems[number // 2 % len(systems)].name} if number % 2 else {}
            await self._team.submit(name, _FOR_EVER, owner=f"owner-{number // 2 % _OWNERS}", **where)
            names.append(name)
            self._waiting += 1
        runs = self._cluster.runs
        while names:
            await runs.until("the runs to be queued", lambda: "phase" in runs.status(names[-1]))
            names.pop()
        await asyncio.sleep(_QUIET_SECONDS)

    async def dispatch_one(self) -> tuple[float, int]:
        """The seconds from cancelling a run to the next one's start, and how many others were written."""
        runs, system, written = self._cluster.runs, next(self._turns), set()
        ending = system.status["activeRun"]["name"]

        def note(run: Json) -> None:
            written.add(run["metadata"]["name"])

        runs.listeners.append(note)
        started = time.time()
        await self._cluster.merge(f"{RUNS}/{ending}", {"spec": {"cancel": True}})
        ended = await self._cluster.systems.until(
            "the next run", lambda: system.status.get("activeRun", {}).get("name") not in (None, ending)
        )
        await asyncio.sleep(_QUIET_SECONDS)
        runs.listeners.remove(note)
        others = written - {ending, system.status["activeRun"]["name"]}
        self._waiting -= 1
        await self.fill(self._length)
        return ended - started, len(others)
