"""The rows about the trainer."""

import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.rows import Row, Samples, faster, within
from benchmarks.system import new_name
from benchmarks.trainer.bench import OWN_CACHES, SHARED_CACHE, TrainerBench, start_job
from benchmarks.trainer.tree import COMMAND, MEBIBYTES, Checkout
from benchmarks.trainer.uv_project import INSTALLED_FILES, write_project

_JOBS = {"Job with no shared cache": OWN_CACHES, "Job with a warm shared cache": SHARED_CACHE}


class _Profile:
    """Where each side's time goes."""

    def __init__(self, bench: TrainerBench) -> None:
        self._folder = bench.folder
        self._seconds: dict[str, list[float]] = defaultdict(list)

    async def until_stepped(self, side: str, name: str, since: float) -> float:
        await self._folder.reached(name, "compiled")
        parts = {
            "started": "to the first line",
            "imported": "imports",
            "initialized": "joining and the state",
        }
        last = since
        for event, part in (parts | {"stepped": "the first step"}).items():
            before, last = last, await self._folder.reached(name, event)
            self._seconds[f"{side}: {part}"].append(last - before)
        compiling = max(stamp.seconds for stamp in self._folder.stamps(name, "compiled"))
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
        created, name = time.time(), await start_job(bench.jobs, bench.folder, bench.tree, _JOBS[side])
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
        Row(
            "`run --warm` in an empty folder, from Enter to the first line",
            floor.median,
            "s",
            ("<=", 0.7),
            {"run": floor},
        ),
        within(title, {"the tree": same, "an empty folder": floor}, 1.5),
        within(
            "the same, right after a run of another such tree", {"the tree": alternating, "empty": floor}, 1.5
        ),
    ]


async def uv_project(bench: TrainerBench) -> list[Row]:
    """The same Warm program, with and without an environment that the pods have built already."""
    folder = write_project(bench.cluster.scratch / "uv-project")

    async def first_line(*command: str) -> float:
        entered, printed = await bench.cli(folder, "--warm", "--", *command, "python", "-m", "platform")
        return printed - entered

    with_uv, plain = await bench.in_turns(partial(first_line, "uv", "run"), first_line)
    title = f"what an unchanged uv project of {INSTALLED_FILES:,} installed files adds to a run"
    return [Row(title, with_uv.median - plain.median, "s", ("<=", 0.3), {"uv run": with_uv, "python": plain})]
