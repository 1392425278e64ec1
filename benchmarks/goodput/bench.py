"""The Flax trainer on two slices of one host: as a run with a spare, and as a Job with a free node."""

import asyncio
import contextlib
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from statistics import median

from benchmarks.cluster import PODS, RUNS, Cluster, Watch, poll
from benchmarks.cpu.jobs import JOB_LABEL, Jobs
from benchmarks.settings import BenchSettings
from benchmarks.shared_folder import IN_PODS, SharedFolder
from benchmarks.system import System, condition, new_name
from benchmarks.trainer.bench import SHARED_CACHE, VARIABLES, run_with_the_cli, start_job
from benchmarks.trainer.tree import COMMAND, Checkout
from tpusystem.model.shape import resolve_shape

SLICES = 2
_TOPOLOGY = "2x2"
# A generation of its own keeps each side off the other's nodes.
_OF_RUNS, _OF_JOBS = "v5e", "v6e"
# Priming begins up to 30 s after a start, and shares the cores with the training.
_PRIMING_SECONDS = 50
_LOOK_SECONDS = 0.5


class GoodputBench:
    def __init__(self, cluster: Cluster, job_pods: Watch, settings: BenchSettings) -> None:
        self.cluster, self.job_pods, self.settings = cluster, job_pods, settings
        self.folder = SharedFolder(cluster.scratch / "shared", SLICES)
        self.tree = Checkout(self.folder.path / "tree", seed=0)
        self.jobs = Jobs(cluster, job_pods, self.folder, resolve_shape(_OF_JOBS, _TOPOLOGY), SLICES)
        self.results: dict[str, float] = {}
        """Of the groups that have run, for the figure that follows from them."""
        self._pool_of: dict[str, str] = {}
        for generation, _ in itertools.product((_OF_RUNS, _OF_JOBS), range(SLICES + 1)):
            self.add_slice(generation)
        size = {"accelerator": _OF_RUNS, "topology": _TOPOLOGY, "slices": SLICES, "spareSlices": 1}
        pods = {
            "template": {"spec": self.folder.pod_spec_with(VARIABLES)},
            "localCheckpoints": {"size": "1Gi"},
            "compilationCache": f"{IN_PODS}/cache-of-runs",
        }
        self.system = System(cluster, size | pods)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: BenchSettings) -> AsyncIterator["GoodputBench"]:
        async with Cluster.up() as cluster, cluster.watch(PODS, labelSelector=JOB_LABEL) as job_pods:
            bench = cls(cluster, job_pods, settings)
            await bench.system.create()
            await bench.system.idle()
            yield bench

    def add_slice(self, generation: str) -> None:
        [node] = self.cluster.sandbox.add_pool(f"{generation}:{_TOPOLOGY}", name := new_name("pool"))
        self._pool_of[node] = name

    def remove_slice(self, node: str) -> None:
        self.cluster.sandbox.remove_pool(self._pool_of.pop(node))

    async def start_run(self, name: str, *arguments: str) -> None:
        options = "--primed", "--detach", f"--name={name}", "--max-interruptions=100", "--max-restarts=100"
        await run_with_the_cli(
            self.cluster, self.system, self.tree.path, *options, "--", *COMMAND, name, *arguments
        )


class Side(ABC):
    """One long training, which is struck again and again."""

    generation: str

    def __init__(self, bench: GoodputBench, storage_seconds: float) -> None:
        self.bench, self.storage_seconds = bench, storage_seconds
        self.name = new_name("training")
        self.started_at = 0.0
        """When the first step of its latest start was done."""

    async def cost_of_a_fault(self, loses_a_slice: bool, host: int, phase: float) -> tuple[float, float]:
        """The seconds by which the next new step is late, and how many of those went by before any step.

        `phase`, from 0 to 1, places the fault between two checkpoints.
        """
        await self.until_steady(phase)
        node, struck_at = self.node_of(host), time.time()
        if loses_a_slice:
            self.bench.remove_slice(node)
        else:
            self.bench.cluster.sandbox.fault("crash", node)
        await self.recover(loses_a_slice)
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            steps = self.steps()
            before = [one for one in steps if one[0] < struck_at]
            start, furthest, reached_at = before[-1]
            after = [(step, at) for began, step, at in steps if began > struck_at]
            if passed_at := next((at for step, at in after if step > furthest), None):
                break
            if time.time() > struck_at + 300:
                raise TimeoutError(f"{self.name} never got past step {furthest}.")
        times = [at for began, _, at in before if began == start]
        usual = median(later - earlier for earlier, later in itertools.pairwise(times))
        self.started_at = after[0][1]
        if loses_a_slice:
            self.bench.add_slice(self.generation)
        return passed_at - reached_at - usual, self.started_at - reached_at - usual

    def steps(self) -> list[tuple[float, int, float]]:
        """For each step: when its process began, its number, and when it was done."""
        file = self.bench.folder.path / f"{self.name}.steps"
        lines = (line.split() for line in (file.read_text() if file.exists() else "").split("\n")[:-1])
        return [(float(began), int(step), float(at)) for began, step, at in lines]

    async def start(self) -> None:
        await self.launch()
        await poll(f"the first step of {self.name}", self.steps)
        self.started_at = time.time()

    def arguments(self, saver: str) -> tuple[str, ...]:
        return saver, f"{IN_PODS}/{self.name}", str(self.storage_seconds)

    @abstractmethod
    async def launch(self) -> None: ...

    @abstractmethod
    async def until_steady(self, phase: float) -> None: ...

    @abstractmethod
    def node_of(self, host: int) -> str: ...

    @abstractmethod
    async def recover(self, has_lost_a_slice: bool) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...


class RunSide(Side):
    generation = _OF_RUNS

    async def launch(self) -> None:
        await self.bench.start_run(self.name, *self.arguments("tpusystem"))

    async def until_steady(self, phase: float) -> None:
        def has_a_spare() -> bool:
            status = self.bench.system.status
            is_ready = condition(status, "SparesReady").get("status") == "True"
            return is_ready and all("launch" not in spare for spare in status["spares"])

        await self.bench.cluster.systems.until("the spare to be ready", has_a_spare)
        # Its saves keep no beat that a fault could fall in with.
        await asyncio.sleep(max(self.started_at + _PRIMING_SECONDS - time.time(), 0) + phase)

    def node_of(self, host: int) -> str:
        return str(self.bench.system.workers[host]["node"])

    async def recover(self, has_lost_a_slice: bool) -> None:
        """The operator does it."""

    async def stop(self) -> None:
        await self.bench.cluster.merge(f"{RUNS}/{self.name}", {"spec": {"cancel": True}})
        # It would otherwise save to the slow storage first.
        self.bench.cluster.sandbox.fault("crash", self.node_of(0))
        await self.bench.system.finished(self.name)
        await self.bench.system.idle()


class JobSide(Side):
    """It has a warm shared cache. It is made again the moment that a pod has failed or a node has gone."""

    generation = _OF_JOBS
    _job = ""

    async def launch(self) -> None:
        bench, arguments = self.bench, self.arguments("orbax")
        self._job = await start_job(bench.jobs, bench.folder, bench.tree, SHARED_CACHE, *arguments)

    async def until_steady(self, phase: float) -> None:
        # The interval is right only from the second save on, unless storage sets it.
        folder, saves = self.bench.folder, 1 if self.storage_seconds else 2
        await poll("the Job to save", lambda: len(folder.stamps(self._job, "saved")) >= saves)
        interval = folder.stamps(self._job, "began to save")[-1].seconds
        committed_at = folder.stamps(self._job, "saved")[-1].time
        await asyncio.sleep((committed_at + phase * interval - time.time()) % interval)

    def node_of(self, host: int) -> str:
        return self.bench.jobs.nodes_of(self._job)[host]

    async def recover(self, has_lost_a_slice: bool) -> None:
        if not has_lost_a_slice:
            await self.bench.jobs.lost_a_pod(self._job)
        await self.stop()
        await self.launch()

    async def stop(self) -> None:
        await self.bench.jobs.remove(self._job)
