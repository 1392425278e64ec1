"""Hundreds of single-host systems, and more of them arriving while a large one starts."""

import asyncio
import time

from benchmarks.cluster import PODS
from benchmarks.rows import Row, Samples
from benchmarks.scale.bench import ScaleBench
from benchmarks.system import System, until_operator_acts
from tpusystem.model.shape import resolve_shape

_SINGLE_HOST = resolve_shape("v5e", "2x2")


async def many_systems(bench: ScaleBench) -> list[Row]:
    count, repeats = bench.settings.systems, bench.settings.repeats
    await bench.vacate()
    bench.cluster.sandbox.add_pool("v5e:2x2", nodes=count + 2 * repeats, kubelet=False)
    await until_operator_acts(bench.cluster)

    systems, started = [System.of_shape(bench.cluster, _SINGLE_HOST) for _ in range(count)], time.time()
    await asyncio.gather(*(system.create() for system in systems))
    # We wait for one at a time, because hundreds of waiters would each look at every event.
    for system in systems:
        await system.idle()
    all_ready = Samples([time.time() - started])
    alone = Samples([await _one_more(bench) for _ in range(repeats)])

    large = System.of_shape(bench.cluster, bench.large)
    async with bench.cluster.watch(PODS, labelSelector=large.selector) as pods:

        async def when_created(share: float) -> tuple[float, bool]:
            await pods.until("the large system's pods", lambda: len(pods.objects) > share * bench.large.hosts)
            return await _one_more(bench), large.is_verified()

        started = time.time()
        await large.create()
        beside, finished = await asyncio.gather(
            asyncio.gather(*(when_created(index / repeats) for index in range(repeats))), large.idle()
        )
    sides = {
        "one more, alone": alone,
        "one more, beside the large one": Samples([seconds for seconds, _ in beside]),
        "the large one": Samples([finished - started]),
    }
    note = "They arrive at even steps of the large one's pod creation, and queue behind it in the scheduler."
    starved = sum(overtaken for _, overtaken in beside)
    ready = sum(system.is_idle() for system in systems)
    return [
        Row("single-host systems that are Ready", ready, "systems", (">=", count), {"all": all_ready}),
        Row(
            f"small systems that waited for one of {bench.large.hosts:,} hosts",
            starved,
            "systems",
            ("<=", 0),
            sides,
            note,
        ),
    ]


async def _one_more(bench: ScaleBench) -> float:
    system, started = System.of_shape(bench.cluster, _SINGLE_HOST), time.time()
    await system.create()
    return await system.idle() - started
