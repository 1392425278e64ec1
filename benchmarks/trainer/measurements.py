"""The rows about the trainer."""

import asyncio
import itertools
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.cluster import RUNS
from benchmarks.rows import Row, Samples, faster, within
from benchmarks.shared_folder import IN_PODS
from benchmarks.system import new_name
from benchmarks.trainer.bench import OWN_CACHES, SHARED_CACHE, TrainerBench
from benchmarks.trainer.tree import COMMAND, MEBIBYTES, Checkout

_JOBS = {"Job with no shared cache": OWN_CACHES, "Job with a warm shared cache": SHARED_CACHE}
_TRAINING_SECONDS = 20
"""A run trains this long before each kill, so that its next interpreter is primed."""


class _Profile:
    """Where each side's time goes."""

    def __init__(self, bench: TrainerBench) -> None:
        self._folder = bench.folder
        self._seconds: dict[str, list[float]] = defaultdict(list)

    async def until_stepped(self, side: str, name: str, since: float, attempt: int = 1) -> float:
        await self._folder.reached(name, "compiled", attempt)
        parts = {
            "started": "to the first line",
            "imported": "imports",
            "initialized": "joining and the state",
        }
        last = since
        for event, part in (parts | {"stepped": "the first step"}).items():
            before, last = last, await self._folder.reached(name, event, attempt)
            self._seconds[f"{side}: {part}"].append(last - before)
        compiling = max(stamp.seconds for stamp in self._folder.stamps(name, "compiled", attempt))
        self._seconds[f"{side}: of those two, compiling or loading"].append(compiling)
        return last - since

    def of(self, side: str) -> dict[str, Samples]:
        """Leaves out the first sample, which filled the caches."""
        return {name: Samples(values[1:]) for name, values in self._seconds.items() if name.startswith(side)}


async def after_an_edit(bench: TrainerBench) -> list[Row]:
    profile = _Profile(bench)

    async def run() -> float:
        bench.tree.edit()
        name = new_name("run")
        entered, _ = await bench.cli(bench.tree.path, "--primed", "--", *COMMAND, name)
        return await profile.until_stepped("run", name, entered)

    async def job(side: str) -> float:
        created, name = time.time(), await bench.start_job(_JOBS[side])
        await bench.jobs.succeeded(name)
        await bench.jobs.remove(name)
        return await profile.until_stepped(side, name, created)

    ours, *jobs = await bench.in_turns(run, *(partial(job, side) for side in _JOBS))
    cold = profile.of(next(iter(_JOBS)))
    _, imports, _, _, compiling = cold.values()
    return [
        Row("the trainer's imports, in a Job", imports.median, "s", (">=", 5)),
        Row("its compiling", compiling.median, "s", (">=", 10)),
        *_against_jobs("after an edit, from Enter to the first step", ours, jobs, profile, targets=(4, 2)),
    ]


async def restore(bench: TrainerBench) -> list[Row]:
    profile = _Profile(bench)
    system_nodes = itertools.cycle(bench.system_nodes)
    job_nodes = {side: itertools.cycle(bench.job_nodes) for side in _JOBS}

    async def run() -> float:
        name = new_name("run")
        options = "--primed", "--detach", f"--name={name}"
        await bench.cli(bench.tree.path, *options, "--", *COMMAND, name, f"{IN_PODS}/{name}")
        await bench.folder.reached(name, "saved")
        await asyncio.sleep(_TRAINING_SECONDS)
        killed = time.time()
        bench.cluster.sandbox.fault("crash", next(system_nodes))
        seconds = await profile.until_stepped("run", name, killed, attempt=2)
        await bench.cluster.merge(f"{RUNS}/{name}", {"spec": {"cancel": True}})
        # The trainer has imported Orbax, so it would get its whole grace period.
        bench.cluster.sandbox.fault("crash", bench.system_nodes[0])
        return seconds

    async def job(side: str) -> float:
        """It is made again as soon as a pod has failed, and gives no grace."""
        arguments = _JOBS[side], f"{IN_PODS}/{new_name('checkpoints')}"
        name = await bench.start_job(*arguments)
        await bench.folder.reached(name, "saved")
        killed = time.time()
        bench.cluster.sandbox.fault("crash", next(job_nodes[side]))
        await bench.jobs.lost_a_pod(name)
        await bench.jobs.remove(name)
        name = await bench.start_job(*arguments)
        seconds = await profile.until_stepped(side, name, killed)
        await bench.jobs.remove(name)
        return seconds

    ours, *jobs = await bench.in_turns(run, *(partial(job, side) for side in _JOBS))
    title = "a worker killed, to the next step after the restore"
    return _against_jobs(title, ours, jobs, profile, targets=(4, 4))


def _against_jobs(
    title: str, ours: Samples, jobs: list[Samples], profile: _Profile, targets: tuple[float, float]
) -> list[Row]:
    return [
        faster(
            f"{title}, against a {side}",
            {"run": ours, side: job, **profile.of("run"), **profile.of(side)},
            target,
        )
        for side, job, target in zip(_JOBS, jobs, targets, strict=True)
    ]


async def unchanged(bench: TrainerBench) -> list[Row]:
    """The program is a Warm one that prints at once, so that nothing hides what the tree costs."""
    (empty := bench.cluster.scratch / "empty").mkdir()
    other = Checkout(bench.cluster.scratch / "other", seed=1)

    async def first_line(folder: Path) -> float:
        entered, printed = await bench.cli(folder, "--warm", "--", "python", "-m", "platform")
        return printed - entered

    sides = (bench.tree.path, bench.tree.path, other.path, empty)
    _, same, alternating, floor = await bench.in_turns(*(partial(first_line, folder) for folder in sides))
    title = f"`run` on an unchanged tree of {MEBIBYTES} MiB in {bench.tree.files:,} files, to the first line"
    return [
        within(title, {"the tree": same, "an empty folder": floor}, 1.5),
        within(
            "the same, right after a run of another such tree", {"the tree": alternating, "empty": floor}, 1.5
        ),
    ]
