"""The rows that need real JAX."""

import itertools
import time

from benchmarks.cpu.bare import run_bare
from benchmarks.cpu.bench import SHAPE, SHAPE_SPEC, CpuBench
from benchmarks.rows import MIB, Row, Samples, faster, within
from benchmarks.shared_folder import command
from benchmarks.system import System, new_name
from tpusystem.api.common import Json


async def ready(bench: CpuBench) -> list[Row]:
    async def bare() -> float:
        name, started = new_name("bare"), time.time()
        await run_bare(bench.folder, SHAPE, "checks", name)
        return await bench.folder.reached(name, "checked") - started

    async def job() -> float:
        return await bench.time_job("checks", "checked")

    async def apply(spec: Json) -> float:
        system = System(bench.cluster, SHAPE_SPEC | spec)
        started = time.time()
        await system.create()
        seconds = await system.idle() - started
        await system.remove()
        return seconds

    async def with_the_cache() -> float:
        return await apply(bench.folder.system_spec())

    async def with_no_cache() -> float:
        return await apply({})

    await bench.vacate()
    ours, baseline, floor, cold = await bench.in_turns(with_the_cache, job, bare, with_no_cache)
    note = "The Job and the floor are timed to their last check, not to their exit."
    sides = {"system": ours, "Job": baseline, "a system with no compilation cache": cold}
    return [
        faster("apply to Ready, against a Job with the same checks", sides, 1, note),
        within("apply to Ready, against the floor", {"system": ours, "bare processes": floor}, 1.25),
    ]


async def warm(bench: CpuBench) -> list[Row]:
    return [await _first_step(bench, "Warm", at_least=15)]


async def fresh(bench: CpuBench) -> list[Row]:
    return [await _first_step(bench, "Fresh", at_least=1)]


async def _first_step(bench: CpuBench, start: str, at_least: float) -> Row:
    samples = await bench.first_steps()
    sides = {"run": samples[start], "Job": samples["Job"]}
    return faster(f"a {start} run, from its creation to its first collective step", sides, at_least)


async def series(bench: CpuBench) -> list[Row]:
    count = bench.settings.series

    async def runs() -> float:
        system = await bench.system()
        epoch, started = system.status["epoch"], time.time()
        for _ in range(count):
            await bench.run(system, "one_step", "Warm")
        seconds = time.time() - started
        await system.idle(after_epoch=epoch + count - 1)
        return seconds

    async def jobs() -> float:
        names, started = [], time.time()
        for _ in range(count):
            names.append(await bench.jobs.start("one_step"))
            await bench.jobs.succeeded(names[-1])
        seconds = time.time() - started
        for name in names:
            await bench.jobs.remove(name)
        return seconds

    await bench.run_alone("one_step", "Warm")
    ours = await bench.sample(runs, warm_up=False)
    await bench.vacate()
    await bench.time_job("one_step", "stepped")
    sides = {"runs": ours, "Jobs": await bench.sample(jobs, warm_up=False)}
    return [faster(f"{count} Warm runs back to back", sides, 3, "Each is created when the last has ended.")]


async def recovery(bench: CpuBench) -> list[Row]:
    folder, victims = bench.folder, itertools.cycle(bench.nodes)

    def kill() -> float:
        killed = time.time()
        bench.cluster.sandbox.fault("crash", next(victims))
        return killed

    await bench.vacate()
    job = await bench.jobs.start("steps_until_told")
    await folder.reached(job, "stepped")

    async def recreate_job() -> float:
        nonlocal job
        killed = kill()
        await bench.jobs.lost_a_pod(job)
        await bench.jobs.remove(job)
        job = await bench.jobs.start("steps_until_told")
        return await folder.reached(job, "stepped") - killed

    baseline = await bench.sample(recreate_job, warm_up=False)
    folder.write_flag(job, "finish")
    await bench.jobs.succeeded(job)
    await bench.jobs.remove(job)

    system, run, attempts = await bench.system(), new_name("run"), itertools.count(2)
    options = {"start": "Warm", "maxInterruptions": bench.settings.repeats}
    await system.start_run(run, command("steps_until_told", run), **options)
    await folder.reached(run, "stepped")

    async def restart_run() -> float:
        killed = kill()
        return await folder.reached(run, "stepped", next(attempts)) - killed

    ours = await bench.sample(restart_run, warm_up=False)
    epoch = system.status["epoch"]
    folder.write_flag(run, "finish")
    await system.idle(after_epoch=epoch)
    note = "Hosts are killed in turn. The Job is recreated when a pod fails. It gives no grace."
    sides = {"Warm run": ours, "Job": baseline}
    return [faster("a worker killed, to the next collective step", sides, 4, note)]


async def agent_memory(bench: CpuBench) -> list[Row]:
    await bench.run_alone("one_step", "Warm")
    sizes = Samples([agent.memory_info().rss / MIB for agent in await bench.agents()], "MiB")
    return [
        Row("the largest agent process, after a run", max(sizes.values), "MiB", ("<", 30), {"RSS": sizes})
    ]
