"""From the loss of a slice to the next step on real JAX: with a spare, and with a free pool."""

import asyncio
import time

from benchmarks.cluster import Cluster
from benchmarks.cpu.bench import compile_bytecode
from benchmarks.rows import Row, Samples, faster
from benchmarks.settings import BenchSettings
from benchmarks.shared_folder import SharedFolder, command
from benchmarks.system import System, condition, new_name
from tpusystem.model.shape import resolve_shape

_SHAPE = resolve_shape("v5e", "2x4", 4)
_SLICES = 2
_QUIET_SECONDS = 1


async def slice_loss(settings: BenchSettings) -> list[Row]:
    compile_bytecode()
    async with Cluster.up() as cluster:
        folder = SharedFolder(cluster.scratch / "shared", _SLICES * _SHAPE.hosts)
        for _ in range(_SLICES):
            _add_pool(cluster)
        sides = {
            "a spare": await _recoveries(cluster, folder, settings.repeats, spares=1),
            "a free pool": await _recoveries(cluster, folder, settings.repeats, spares=0),
        }
    note = "Slice 0's nodes vanish under a Warm run. The free pool is up, and has no image to pull."
    return [faster("a slice lost, to the next collective step", sides, 5, note)]


def _add_pool(cluster: Cluster) -> None:
    cluster.sandbox.add_pool(f"v5e:{_SHAPE.topology}", new_name("pool"))


async def _recoveries(cluster: Cluster, folder: SharedFolder, count: int, spares: int) -> Samples:
    size = {"accelerator": "v5e", "topology": _SHAPE.topology, "slices": _SLICES, "spareSlices": spares}
    system, run, seconds = System(cluster, size | folder.system_spec()), new_name("run"), []
    await system.create()
    await system.start_run(run, command("steps_until_told", run), start="Warm", maxInterruptions=count + 1)
    await folder.reached(run, "stepped")
    # The first loss warms the compilation cache up, and is not counted.
    for attempt in range(2, count + 3):
        _add_pool(cluster)
        if spares:
            await cluster.systems.until("the spare to be ready", lambda: _spare_is_waiting(system))
        await asyncio.sleep(_QUIET_SECONDS)
        lost = time.time()
        cluster.sandbox.remove_pool(system.status["slices"][0]["nodePools"][0])
        seconds.append(await folder.reached(run, "stepped", attempt) - lost)
    folder.write_flag(run, "finish")
    await system.finished(run)
    await system.remove()
    return Samples(seconds[1:])


def _spare_is_waiting(system: System) -> bool:
    is_ready = condition(system.status, "SparesReady").get("status") == "True"
    return is_ready and all("launch" not in spare for spare in system.status["spares"])
