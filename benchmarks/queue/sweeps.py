"""Short runs over four systems: against Jobs with real JAX, and against one system with light workers."""

import asyncio
import time
from collections.abc import Iterator

from benchmarks.cluster import PODS, Cluster
from benchmarks.cpu.bench import compile_bytecode
from benchmarks.cpu.jobs import JOB_LABEL, Jobs
from benchmarks.queue.team import POOL, SHAPE, Team
from benchmarks.rows import Row, Samples, faster, within
from benchmarks.settings import BenchSettings
from benchmarks.shared_folder import SharedFolder, command
from benchmarks.system import new_name

_SYSTEMS = 4
_SHORT_SECONDS = 0.25


async def sweep(settings: BenchSettings) -> list[Row]:
    compile_bytecode()
    ours, theirs = [], []
    async with Cluster.up() as cluster, cluster.watch(PODS, labelSelector=JOB_LABEL) as pods:
        cluster.sandbox.add_pool(POOL, nodes=_SYSTEMS)
        folder = SharedFolder(cluster.scratch / "shared", SHAPE.hosts)
        jobs = Jobs(cluster, pods, folder, SHAPE)
        # This fills the compilation cache for both sides.
        await _as_jobs(jobs, 1)
        for _ in range(settings.scale_repeats):
            async with Team(cluster, _SYSTEMS, folder.system_spec()) as team:
                names = (new_name("run") for _ in range(settings.swept_runs))
                ours.append(await team.sweep((name, command("one_step", name)) for name in names))
            theirs.append(await _as_jobs(jobs, settings.swept_runs))
            await cluster.until_no_pods()
    sides = {"Warm runs": Samples(ours), "Jobs": Samples(theirs)}
    return [faster(f"{settings.swept_runs} short runs on {_SYSTEMS} single hosts", sides, 5)]


async def spread(settings: BenchSettings) -> list[Row]:
    rows = []
    async with Cluster.up() as cluster:
        cluster.sandbox.start_light_workers()
        cluster.sandbox.add_pool(POOL, nodes=_SYSTEMS + 1, kubelet=False)
        async with Team(cluster, _SYSTEMS) as several, Team(cluster, 1) as one:
            for seconds in (_SHORT_SECONDS, 0):
                together, quarters = [], []
                for _ in range(settings.scale_repeats):
                    together.append(await several.sweep(_sleeps(settings.swept_runs, seconds)))
                    quarters.append(await one.sweep(_sleeps(settings.swept_runs, seconds)) / _SYSTEMS)
                sides = {
                    f"on {_SYSTEMS}": Samples(together),
                    "a quarter of the time on one": Samples(quarters),
                }
                rows.append(
                    within(f"{settings.swept_runs} runs of {seconds:g} s on {_SYSTEMS} systems", sides, 1.2)
                )
    return rows


def _sleeps(count: int, seconds: float) -> Iterator[tuple[str, list[str]]]:
    return ((new_name("run"), ["python", "-m", "sleep", str(seconds)]) for _ in range(count))


async def _as_jobs(jobs: Jobs, count: int) -> float:
    """Creates each Job when a node comes free, which avoids the scheduler's back-off."""
    left, started = iter(range(count)), time.time()

    async def keep_a_node_busy() -> float:
        ended = started
        for _ in left:
            name = await jobs.start("one_step")
            ended = await jobs.succeeded(name)
            removals.append(asyncio.create_task(jobs.remove(name)))
        return ended

    removals: list[asyncio.Task[None]] = []
    ended = max(await asyncio.gather(*(keep_a_node_busy() for _ in range(_SYSTEMS))))
    await asyncio.gather(*removals)
    return ended - started
