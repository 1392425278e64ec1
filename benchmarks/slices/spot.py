"""Replays one trace of preemptions against every contender at once. A second stands for a minute.

This is a simulation with light workers and the real operator. The costs in `spot_model` are computed, and
nobody waits for them. The control plane's own delays count 60-fold, and the wait before a run grows again
never falls back. Pools go without notice, and steps scale with the number of slices.
"""

import asyncio
import time

from benchmarks.cluster import PODS, Cluster, poll
from benchmarks.cpu.jobs import JOB_LABEL
from benchmarks.rows import Row
from benchmarks.settings import BenchSettings
from benchmarks.slices import spot_model
from benchmarks.slices.contenders import SLICES, Contender, JobPerSlice, OneRun
from benchmarks.slices.spot_model import Change

_LOOK_SECONDS = 0.02


async def spot(settings: BenchSettings) -> list[Row]:
    minutes = settings.spot_minutes
    changes = spot_model.trace(SLICES + 1, minutes)
    async with Cluster.up() as cluster, cluster.watch(PODS, labelSelector=JOB_LABEL) as pods:
        cluster.sandbox.start_light_workers()
        contenders = {
            "a JobSet-like restart": JobPerSlice(cluster, pods),
            "no spare and no minSlices": OneRun(cluster),
            "one spare": OneRun(cluster, spares=1),
            "minSlices: 2": OneRun(cluster, min_slices=2),
        }
        for contender in contenders.values():
            await contender.start()
            await poll("a contender to start", contender.working)
        began = time.monotonic()
        await asyncio.gather(
            *(_replay(contender, changes, began) for contender in contenders.values()),
            *(_observe(contender, minutes, began) for contender in contenders.values()),
        )
    return [
        _row(name, contender, changes, minutes, is_local)
        for name, contender in contenders.items()
        for is_local in ((False, True) if isinstance(contender, OneRun) else (False,))
    ]


async def _replay(contender: Contender, changes: list[Change], began: float) -> None:
    for change in changes:
        if change.pool in contender.pools:
            await asyncio.sleep(began + change.minute - time.monotonic())
            await contender.apply(change)


async def _observe(contender: Contender, minutes: int, began: float) -> None:
    while (minute := time.monotonic() - began) < minutes:
        contender.observe(minute)
        await asyncio.sleep(_LOOK_SECONDS)


def _row(name: str, contender: Contender, changes: list[Change], minutes: int, is_local: bool) -> Row:
    trained = sum(attempt.trained(is_local) for attempt in contender.attempts)
    share = 100 * trained / spot_model.billed(changes, contender.pools, minutes)
    preemptions = sum(not change.is_up and change.pool in contender.pools for change in changes)
    note = (
        f"{preemptions} preemptions, {len(contender.attempts)} attempts, and"
        f" {100 * trained / (SLICES * minutes):.0f}% of the steps of {SLICES} slices that are never lost."
    )
    title = f"billed chip time spent training, with {name}{', and local checkpoints' * is_local}"
    return Row(title, share, "%", (">=", 90) if is_local and "minSlices: " in name else None, note=note)
