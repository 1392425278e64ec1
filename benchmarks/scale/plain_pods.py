"""The baseline at scale: the operator's own pods, created and deleted with no operator."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from benchmarks.cluster import PODS, TIMEOUT_SECONDS, Cluster, Watch
from benchmarks.system import new_name
from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.shape import Shape

_LABEL = "benchmark"
_SECONDS_PER_POD = 0.15


@dataclass(frozen=True)
class Cycle:
    to_running: float
    to_gone: float


async def cycle(cluster: Cluster, model: Json, shape: Shape, pool: str) -> Cycle:
    """Fills the pool with copies of a worker's pod, and empties it again."""
    async with running(cluster, model, shape, [pool]) as (seconds, pods):
        filled = time.time()
        # Without a grace period, each takes one request and does not wait for its kubelet.
        await asyncio.gather(*(cluster.api.delete(f"{PODS}/{name}") for name in list(pods.objects)))
        emptied = await pods.until("the plain pods to go", lambda: not pods.objects)
    return Cycle(seconds, emptied - filled)


@contextlib.asynccontextmanager
async def running(
    cluster: Cluster, model: Json, shape: Shape, pools: Sequence[str]
) -> AsyncIterator[tuple[float, Watch]]:
    """Fills the pools, and yields how long that took."""
    batch, manifests = new_name("plain"), []
    metadata = {"labels": {_LABEL: batch}, "annotations": model["metadata"]["annotations"]}
    for pool in pools:
        selector = model["spec"]["nodeSelector"] | {labels.TOPOLOGY: shape.topology, labels.NODE_POOL: pool}
        spec = model["spec"] | {"nodeName": None, "nodeSelector": selector}
        names = (f"{batch}-{pool}-{index}" for index in range(shape.hosts))
        manifests += [{"metadata": metadata | {"name": name}, "spec": spec} for name in names]
    query = {"labelSelector": f"{_LABEL}={batch}", "fieldSelector": "status.phase=Running"}

    async with cluster.watch(PODS, **query) as pods:
        started, count = time.time(), len(manifests)
        await asyncio.gather(*(cluster.api.create(PODS, manifest) for manifest in manifests))
        seconds = TIMEOUT_SECONDS + count * _SECONDS_PER_POD
        yield (
            await pods.until("the plain pods to run", lambda: len(pods.objects) == count, seconds) - started,
            pods,
        )
