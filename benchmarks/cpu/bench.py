"""One pool, which the system and the Jobs take in turns."""

import asyncio
import compileall
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.util import find_spec

import psutil

from benchmarks.cluster import NAMESPACE, PODS, Cluster, Watch
from benchmarks.cpu.jobs import JOB_LABEL, Jobs
from benchmarks.rows import Samples
from benchmarks.settings import BenchSettings
from benchmarks.shared_folder import SharedFolder, command
from benchmarks.system import System, new_name
from tpusystem.model.shape import resolve_shape

log = logging.getLogger(__name__)

SHAPE = resolve_shape("v5e", "4x4")
SHAPE_SPEC = {"accelerator": SHAPE.generation.name, "topology": SHAPE.topology}

_IMPORTED = ("jax", "jaxlib", "numpy", "ml_dtypes", "opt_einsum", "tpusystem", "tpusystem_agent")
# All sides share the processors, so a pause keeps the end of one sample out of the next.
_QUIET_SECONDS = 0.3

Measure = Callable[[], Awaitable[float]]


class CpuBench:
    def __init__(self, cluster: Cluster, job_pods: Watch, settings: BenchSettings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.nodes = cluster.sandbox.add_pool(f"{SHAPE.generation.name}:{SHAPE.topology}")
        self.folder = SharedFolder(cluster.scratch / "shared", SHAPE.hosts)
        self.jobs = Jobs(cluster, job_pods, self.folder, SHAPE)
        self._system: System | None = None
        self._first_steps: dict[str, Samples] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: BenchSettings) -> AsyncIterator["CpuBench"]:
        compile_bytecode()
        async with Cluster.up() as cluster, cluster.watch(PODS, labelSelector=JOB_LABEL) as job_pods:
            yield cls(cluster, job_pods, settings)

    async def sample(self, once: Measure, warm_up: bool = True) -> Samples:
        [samples] = await self.in_turns(once, warm_up=warm_up)
        return samples

    async def in_turns(self, *sides: Measure, warm_up: bool = True) -> list[Samples]:
        """Takes samples of the sides in turn, so that drift in the machine's speed affects all alike.

        The warm-up fills the compilation cache, and is not counted.
        """
        values: dict[Measure, list[float]] = {once: [] for once in sides}
        for _ in range(warm_up + self.settings.repeats):
            for once in sides:
                await asyncio.sleep(_QUIET_SECONDS)
                values[once].append(await once())
                log.info("%s: %.3f s", once.__qualname__.replace(".<locals>", ""), values[once][-1])
        return [Samples(taken[warm_up:]) for taken in values.values()]

    async def system(self) -> System:
        """An idle system on the pool."""
        if self._system is None:
            self._system = System(self.cluster, SHAPE_SPEC | self.folder.system_spec())
            await self._system.create()
        await self._system.idle()
        return self._system

    async def agents(self) -> list[psutil.Process]:
        pods = (worker["pod"] for worker in (await self.system()).workers)
        return [psutil.Process(self.cluster.sandbox.container_pids(NAMESPACE, pod)[0]) for pod in pods]

    async def vacate(self) -> None:
        if self._system:
            await self._system.remove()
            self._system = None
        await self.cluster.until_no_pods()

    async def run(self, system: System, mode: str, start: str) -> str:
        """Returns the run's name once it has succeeded."""
        name = new_name("run")
        await system.start_run(name, command(mode, name), start=start)
        await system.succeeded(name)
        return name

    async def run_alone(self, mode: str, start: str) -> tuple[str, float]:
        """A run on an idle system, which is idle again afterwards. Returns its name and its creation time."""
        system = await self.system()
        epoch, created = system.status["epoch"], time.time()
        name = await self.run(system, mode, start)
        await system.idle(after_epoch=epoch)
        return name, created

    async def time_job(self, mode: str, event: str) -> float:
        created = time.time()
        name = await self.jobs.start(mode)
        await self.jobs.succeeded(name)
        await self.jobs.remove(name)
        return await self.folder.reached(name, event) - created

    async def first_steps(self) -> dict[str, Samples]:
        """Times a run or a Job from its creation to its first collective step. Two rows use the samples."""

        async def run(start: str) -> float:
            await self.system()
            await asyncio.sleep(_QUIET_SECONDS)
            name, created = await self.run_alone("one_step", start)
            return await self.folder.reached(name, "stepped") - created

        async def job() -> float:
            await self.vacate()
            await asyncio.sleep(_QUIET_SECONDS)
            return await self.time_job("one_step", "stepped")

        if not self._first_steps:
            samples = await self.in_turns(lambda: run("Warm"), lambda: run("Fresh"), job)
            self._first_steps = dict(zip(["Warm", "Fresh", "Job"], samples, strict=True))
        return self._first_steps


def compile_bytecode() -> None:
    """Pods see the packages read-only, so without this a Job might compile JAX's source on every start."""
    for name in _IMPORTED:
        spec = find_spec(name)
        for folder in spec.submodule_search_locations or () if spec else ():
            compileall.compile_dir(folder, quiet=2)
