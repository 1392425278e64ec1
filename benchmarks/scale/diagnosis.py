"""Naming the one host of the large system that is stuck, or that has a flipped bit.

`why` is timed from the command's start to its exit, with a stack and a full history in every worker's record.
"""

import json
import time

from benchmarks.cluster import RUNS
from benchmarks.rows import Row, Samples
from benchmarks.scale.bench import SCREEN_LINES, ScaleBench
from benchmarks.system import new_name
from tpusystem_sandbox.light.flip import FLIP
from tpusystem_sandbox.light.hang import HANG

# The run has long started on every host by then.
_SECONDS_PER_HOST_UNTIL_THE_FLIP = 0.008


async def diagnosis(bench: ScaleBench) -> list[Row]:
    system, run, runs = await bench.system(), new_name("run"), bench.cluster.runs
    epoch, stuck = system.status["epoch"], system.workers[len(system.workers) // 3]
    await system.start_run(run, [HANG, str(stuck["id"])])
    await runs.until("the run to start", lambda: "progress" in runs.status(run))

    seconds = []
    for _ in range(bench.settings.repeats):
        started = time.time()
        answer = json.loads(await bench.cli("why", run, "-o", "json"))
        seconds.append(time.time() - started)
        if not answer["surveyed"] or [one["node"] for one in answer["culprits"]] != [stuck["node"]]:
            raise RuntimeError(f"`why` did not name {stuck['node']}: {answer['message']}")
    top = await bench.cli("top", run)

    await bench.cluster.merge(f"{RUNS}/{run}", {"spec": {"cancel": True}})
    await system.idle(after_epoch=epoch)
    samples = Samples(seconds)
    note = "From the command's start to its exit. Every record has a stack and a history of full size."
    return [
        Row(
            f"`why` names the stuck host, {bench.size}",
            samples.median,
            "s",
            ("<", 10),
            {"all": samples},
            note,
        ),
        Row("`tpusystem top NAME`", len(top.splitlines()), "lines", ("<=", SCREEN_LINES)),
    ]


async def flipped_bit(bench: ScaleBench) -> list[Row]:
    samples = Samples([await _seconds_to_name_the_chip(bench) for _ in range(bench.settings.repeats)])
    note = "From the sample that differs until the run's status names the node and one of 1,000 arrays."
    return [
        Row(f"a flipped bit is named, {bench.size}", samples.median, "s", ("<", 10), {"all": samples}, note)
    ]


async def _seconds_to_name_the_chip(bench: ScaleBench) -> float:
    system, run, runs = await bench.system(), new_name("run"), bench.cluster.runs
    epoch, odd = system.status["epoch"], system.workers[len(system.workers) // 3]
    flipped_at = time.time() + 3 + _SECONDS_PER_HOST_UNTIL_THE_FLIP * len(system.workers)
    await system.start_run(run, [FLIP, str(odd["id"]), str(flipped_at)])
    found_at = await runs.until("the finding", lambda: "findings" in runs.status(run))
    [finding] = runs.status(run)["findings"]
    if [one["node"] for one in finding["culprits"]] != [odd["node"]] or "scripted_999" not in finding[
        "message"
    ]:
        raise RuntimeError(f"The finding does not name {odd['node']} and its array: {finding['message']}")
    await bench.cluster.merge(f"{RUNS}/{run}", {"spec": {"cancel": True}})
    await system.idle(after_epoch=epoch)
    return found_at - flipped_at
