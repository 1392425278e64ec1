"""The rows about faults and checkpoints.

Slow storage is simulated by committing each save some time after it began. Reading is not slowed. In `pace`,
a turn waits for its saves to be written, which takes the cores that the simulated chips compute on.
"""

import logging
import math
from statistics import fmean, stdev

from benchmarks.goodput.bench import GoodputBench, JobSide, RunSide, Side
from benchmarks.rows import Row, Samples, faster
from benchmarks.shared_folder import IN_PODS
from benchmarks.system import new_name

log = logging.getLogger(__name__)

_SLOW_STORAGE_SECONDS = 20
_FAULTS = {"a killed worker": (False, 5), "a lost slice of two, with a spare": (True, 4)}
_LOST_SLICE, _PACE = "lost slice", "pace"
_SECONDS_BETWEEN_FAULTS = 3 * 3600
# The `in-place` row at 2,304 hosts, and the time that Kubernetes takes to give a node up.
_LARGE_RESTART_SECONDS = 5
_NODE_LOSS_SECONDS = 50


async def fault_cost(bench: GoodputBench) -> list[Row]:
    rows = await _fault_rows(bench, _SLOW_STORAGE_SECONDS)
    bench.results[_LOST_SLICE] = rows[-1].sides["run"].median
    return rows


async def fault_cost_unthrottled(bench: GoodputBench) -> list[Row]:
    rows = await _fault_rows(bench, 0)
    return [Row(row.title, row.value, row.unit, None, row.sides, row.note) for row in rows]


async def pace(bench: GoodputBench) -> list[Row]:
    """One program takes turns with and without checkpoints, so that the machine's drift meets both."""
    name, seconds = new_name("turns"), bench.settings.pace_seconds
    await bench.start_run(name, "turns", f"{IN_PODS}/{name}", str(seconds))
    await bench.system.succeeded(name, 2 * seconds + 300)
    saving, plain = (
        Samples([stamp.seconds for stamp in bench.folder.stamps(name, turn) if stamp.rank == 0])
        for turn in ("turn with saves", "turn without")
    )
    bench.results[_PACE] = ratio = sum(plain.values) / sum(saving.values)
    sides = {"a turn with checkpoints": saving, "a turn without": plain}
    extra = [one - other for one, other in zip(saving.values, plain.values, strict=True)]
    error = stdev(extra) / len(extra) ** 0.5 / fmean(saving.values) if len(extra) > 1 else math.inf
    title, note = "steps per second, against no checkpoints at all", f"The standard error is {error:.3f}."
    return [Row(title, ratio, "times as many", (">=", 0.97), sides, note)]


async def on_paper(bench: GoodputBench) -> list[Row]:
    """It measures what it needs, unless that has been done in this run."""
    for result, group in ((_LOST_SLICE, fault_cost), (_PACE, pace)):
        if result not in bench.results:
            await group(bench)
    fault = bench.results[_LOST_SLICE] + _LARGE_RESTART_SECONDS + _NODE_LOSS_SECONDS
    useful = 100 * min(bench.results[_PACE], 1) * (1 - fault / _SECONDS_BETWEEN_FAULTS)
    note = f"Computed, not run: the pace above, and {fault:.0f} s for each fault."
    return [
        Row(
            "useful time of 2,304 hosts that lose a slice every three hours",
            useful,
            "%",
            (">=", 97),
            {},
            note,
        )
    ]


async def _fault_rows(bench: GoodputBench, storage_seconds: float) -> list[Row]:
    ours, job = [await _strike(kind(bench, storage_seconds)) for kind in (RunSide, JobSide)]
    storage = f"when a save takes {storage_seconds:g} s" if storage_seconds else "with storage unthrottled"
    return [
        faster(
            f"all that {fault} costs, {storage}",
            {
                "run": ours[fault][0],
                "Job": job[fault][0],
                "run: of that, until its first step": ours[fault][1],
                "Job: of that, until its first step": job[fault][1],
            },
            target,
        )
        for fault, (_, target) in _FAULTS.items()
    ]


async def _strike(side: Side) -> dict[str, list[Samples]]:
    """The faults are spread evenly between two checkpoints, and take the hosts in turn.

    Their kinds take turns too, because a slice moves away from a node on which a third worker has died.
    """
    repeats = side.bench.settings.repeats
    taken: dict[str, list[tuple[float, float]]] = {fault: [] for fault in _FAULTS}
    await side.start()
    # The first restart compiles what only a restore needs, and is not counted.
    await side.cost_of_a_fault(False, 1, 0.1)
    for number in range(repeats):
        for fault, (loses_a_slice, _) in _FAULTS.items():
            cost = await side.cost_of_a_fault(loses_a_slice, number % 2, (number + 0.5) / repeats)
            log.info("%s, %s: %.1f s, %.1f of them until a step", type(side).__name__, fault, *cost)
            taken[fault].append(cost)
    await side.stop()
    return {fault: [Samples(one) for one in zip(*costs, strict=True)] for fault, costs in taken.items()}
