"""The rows about one large system."""

import asyncio
import time

from benchmarks.rows import MIB, Row, Samples, faster, within
from benchmarks.scale import meters
from benchmarks.scale.bench import SCREEN_LINES, BringUp, ScaleBench, json_size

_CHECK_SECONDS = 10


async def scale_ready(bench: ScaleBench) -> list[Row]:
    baseline = Samples([cycle.to_running for cycle in await bench.baseline()])
    ours = Samples([each.seconds for each in await bench.bring_ups()])
    sides = {"system": ours, "the same pods Running, with no operator": baseline}
    return [within(f"apply to Ready, {bench.size}", sides, 1.3)]


async def in_place(bench: ScaleBench) -> list[Row]:
    baseline = Samples([cycle.to_gone + cycle.to_running for cycle in await bench.baseline()])
    system, seconds = await bench.system(), []
    for _ in range(bench.settings.repeats):
        epoch, started = system.status["epoch"], time.time()
        await system.reinitialize()
        seconds.append(await system.idle(after_epoch=epoch) - started)
    sides = {"a new initializeToken, to Ready": Samples(seconds), "recreating the pods": baseline}
    note = "Recreating is the time to force-delete the pods plus the time to have them Running: no checks."
    return [faster(f"restart in place, {bench.size}", sides, 8, note)]


async def status(bench: ScaleBench) -> list[Row]:
    writes = Samples([each.status_writes for each in await bench.bring_ups()], "writes")
    system = await bench.system()
    shown = await bench.cli("status", system.name)
    return [
        Row(f"the status, {bench.size}", json_size(system.status) / MIB, "MiB", ("<", 1)),
        Row(
            "most status writes on the way to Ready",
            max(writes.values),
            "writes",
            ("<=", 20),
            {"all": writes},
        ),
        Row("`tpusystem status NAME`", len(shown.splitlines()), "lines", ("<=", SCREEN_LINES)),
    ]


async def linear(bench: ScaleBench) -> list[Row]:
    def cpu(bring_ups: list[BringUp]) -> Samples:
        return Samples([1000 * each.cpu_seconds_per_host for each in bring_ups], "ms")

    def sent(bring_ups: list[BringUp]) -> Samples:
        return Samples([each.bytes_per_host for each in bring_ups], "bytes")

    sizes = {
        f"{bench.large.hosts:,} hosts": await bench.bring_ups(),
        f"{bench.small.hosts:,} hosts": bench.small_bring_ups,
    }
    return [
        within("the operator's CPU time per host, to Ready", {k: cpu(v) for k, v in sizes.items()}, 1.5),
        within(
            "the bytes that it sends per host, but the host list", {k: sent(v) for k, v in sizes.items()}, 1.5
        ),
    ]


async def operator_memory(bench: ScaleBench) -> list[Row]:
    await bench.system()
    operator = await bench.cluster.operator()
    now = {"now": Samples([operator.memory_info().rss / MIB], "MiB")}
    return [Row(f"the operator's peak RSS, {bench.size}", meters.peak_mib(operator), "MiB", ("<", 400), now)]


async def at_rest(bench: ScaleBench) -> list[Row]:
    system, operator, seconds = (
        await bench.system(),
        await bench.cluster.operator(),
        bench.settings.rest_seconds,
    )
    await system.edit(checks={"intervalSeconds": _CHECK_SECONDS})
    await system.check()
    writes, cpu = await meters.writes(bench.cluster), meters.cpu_seconds(operator)
    await asyncio.sleep(seconds)
    busy = Samples([100 * (meters.cpu_seconds(operator) - cpu) / seconds], "% of a core")
    writes = await meters.writes(bench.cluster) - writes
    await system.edit(checks=None)
    note = f"Checks ran every {_CHECK_SECONDS} s, with unchanging results. All clients wrote: {dict(writes)}."
    others = writes.total() - writes["leases"]
    title = f"writes in {seconds} s at rest, but to Leases"
    return [Row(title, others, "writes", ("<=", 0), {"the operator's CPU": busy}, note)]
