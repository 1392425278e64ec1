"""A system on one pool of two hosts, and Jobs on another."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import psutil

from benchmarks.cluster import PODS, TIMEOUT_SECONDS, Cluster, Watch
from benchmarks.cpu.jobs import JOB_LABEL, Jobs
from benchmarks.rows import Samples
from benchmarks.settings import BenchSettings
from benchmarks.shared_folder import CACHE_EVERYTHING, IN_PODS, SharedFolder
from benchmarks.system import System, new_name
from benchmarks.trainer.tree import COMMAND, Checkout
from tpusystem.model.shape import resolve_shape

log = logging.getLogger(__name__)

SHAPE = resolve_shape("v5e", "2x4", 4)
OWN_CACHES, SHARED_CACHE = "caches/$(RANK)", "cache"

# Matplotlib would list the fonts again in every new pod, which an image would have done once.
VARIABLES = {
    "SHARED_FOLDER": str(IN_PODS),
    "MPLCONFIGDIR": f"{IN_PODS}/matplotlib",
    "NO_GCE_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",
}
_QUIET_PERCENT = 15
_RANK = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}


class TrainerBench:
    def __init__(self, cluster: Cluster, job_pods: Watch, settings: BenchSettings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.folder = SharedFolder(cluster.scratch / "shared", SHAPE.hosts)
        self.tree = Checkout(self.folder.path / "tree", seed=0)
        self.jobs = Jobs(cluster, job_pods, self.folder, SHAPE)
        pool = f"{SHAPE.generation.name}:{SHAPE.topology}:{SHAPE.chips_per_host}"
        cluster.sandbox.add_pool(pool, name="system")
        cluster.sandbox.add_pool(pool, name="jobs")
        # The folder takes its stamps. It has no `compilationCache`.
        template = {"spec": self.folder.pod_spec_with(VARIABLES)}
        shape = {"accelerator": SHAPE.generation.name, "topology": SHAPE.topology}
        self.system = System(cluster, shape | {"nodePools": ["system"], "template": template})

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: BenchSettings) -> AsyncIterator["TrainerBench"]:
        async with Cluster.up() as cluster, cluster.watch(PODS, labelSelector=JOB_LABEL) as job_pods:
            bench = cls(cluster, job_pods, settings)
            await bench.system.create()
            await bench.system.idle()
            yield bench

    async def in_turns(self, *sides: Callable[[], Awaitable[float]]) -> list[Samples]:
        """The first turn fills the caches, and is not counted."""
        values: list[list[float]] = [[] for _ in sides]
        for _ in range(1 + self.settings.repeats):
            for side, taken in zip(sides, values, strict=True):
                await self.until_quiet()
                taken.append(await side())
            log.info("%s", [round(taken[-1], 3) for taken in values])
        return [Samples(taken[1:]) for taken in values]

    async def until_quiet(self) -> None:
        """All sides share the processors, so priming must not run into the next sample."""
        await self.system.idle()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while await asyncio.to_thread(psutil.cpu_percent, 0.5) > _QUIET_PERCENT:
                pass

    async def cli(self, folder: Path, *arguments: str) -> tuple[float, float]:
        return await run_with_the_cli(self.cluster, self.system, folder, *arguments)


async def run_with_the_cli(
    cluster: Cluster, system: System, folder: Path, *arguments: str
) -> tuple[float, float]:
    """`kubectl tpu run`. Returns when it was entered, and when it printed its first line."""
    entered, sandbox = time.time(), cluster.sandbox
    process = await asyncio.create_subprocess_exec(
        *("kubectl", "tpu", "run", system.name, *arguments),
        cwd=folder,
        env=sandbox.environment() | {"XDG_CACHE_HOME": str(cluster.scratch / "cache")},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=sys.stderr,
    )
    assert process.stdout
    await process.stdout.readline()
    printed = time.time()
    await process.stdout.read()
    if await process.wait():
        raise RuntimeError(f"`run {' '.join(arguments)}` failed.")
    return entered, printed


async def start_job(jobs: Jobs, folder: SharedFolder, tree: Checkout, cache: str, *arguments: str) -> str:
    """Its code is in place and compiled, as if building and pulling an image took no time."""
    variables = VARIABLES | {"JAX_COMPILATION_CACHE_DIR": f"{IN_PODS}/{cache}"}
    name, pod = new_name("job"), folder.pod_spec_with(variables | CACHE_EVERYTHING)
    pod["containers"][0]["workingDir"] = str(IN_PODS / tree.path.name)
    pod["containers"][0]["env"].insert(0, {"name": "RANK", "valueFrom": _RANK})
    await jobs.create(name, [*COMMAND, name, *arguments], pod)
    return name
