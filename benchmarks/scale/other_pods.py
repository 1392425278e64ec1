"""What pods that use no TPU cost the operator.

It uses a new sandbox, because an operator that has served a large system has free memory that hides the cost.
"""

import asyncio

import psutil

from benchmarks.cluster import PODS, Cluster
from benchmarks.rows import MIB, Row, Samples
from benchmarks.scale import meters
from benchmarks.settings import BenchSettings
from benchmarks.system import until_operator_acts

_PODS_A_NODE = 100
_IDLE_SHARE = 0.05


async def other_pods(settings: BenchSettings) -> list[Row]:
    count = settings.other_pods
    async with Cluster.up() as cluster:
        nodes = cluster.sandbox.add_pool("cpu", nodes=1 + count // _PODS_A_NODE, kubelet=False)
        before = await _settled_mib(cluster, await cluster.operator())

        async def create(index: int) -> None:
            container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "100m"}}}
            spec = {"nodeName": nodes[index // _PODS_A_NODE], "containers": [container]}
            await cluster.api.create(PODS, {"metadata": {"name": f"web-{index}"}, "spec": spec})

        await asyncio.gather(*map(create, range(count)))
        watched = await _settled_mib(cluster, await cluster.operator())
        restarted = await cluster.kill_operator()
        listed = await _settled_mib(cluster, restarted)
        sizes = {
            "before": before,
            "after it saw them arrive": watched,
            "after a restart, which lists them": listed,
            "that restart's peak": meters.peak_mib(restarted),
        }
    sides = {name: Samples([size], "MiB") for name, size in sizes.items()}
    title = f"the operator's added RSS for {count:,} pods that use no TPU"
    return [
        Row(title, max(watched, listed) - before, "MiB", ("<", 20), sides, "They are bound, but not run.")
    ]


async def _settled_mib(cluster: Cluster, operator: psutil.Process) -> float:
    """Returns the operator's RSS once it acts on a new system and has worked off its backlog."""
    await until_operator_acts(cluster)
    async with asyncio.timeout(60):
        while True:
            used = meters.cpu_seconds(operator)
            await asyncio.sleep(1)
            if meters.cpu_seconds(operator) - used < _IDLE_SHARE:
                return operator.memory_info().rss / MIB
