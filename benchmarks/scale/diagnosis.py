"""`why` and `top` on the large system, one of whose hosts is stuck."""

import json
import time

from benchmarks.cluster import RUNS
from benchmarks.rows import Row, Samples
from benchmarks.scale.bench import SCREEN_LINES, ScaleBench
from benchmarks.system import new_name
from tpusystem_sandbox.light.hang import HANG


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
