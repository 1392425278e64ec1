"""The baseline at scale: the operator's own pods, created and deleted with no operator."""

import asyncio
import time
from dataclasses import dataclass

from benchmarks.cluster import PODS, Cluster
from benchmarks.system import new_name
from tpusystem.model import labels
from tpusystem.model.shape import Shape
from tpusystem_sandbox.kubelet.api import Object

_LABEL = "benchmark"


@dataclass(frozen=True)
class Cycle:
    to_running: float
    to_gone: float


async def cycle(cluster: Cluster, model: Object, shape: Shape, pool: str) -> Cycle:
    """Fills the pool with copies of a worker's pod, and empties it again."""
    batch = new_name("plain")
    selector = model["spec"]["nodeSelector"] | {labels.TOPOLOGY: shape.topology, labels.NODE_POOL: pool}
    spec = model["spec"] | {"nodeName": None, "nodeSelector": selector}
    metadata = {"labels": {_LABEL: batch}, "annotations": model["metadata"]["annotations"]}
    names = [f"{batch}-{index}" for index in range(shape.hosts)]
    query = {"labelSelector": f"{_LABEL}={batch}", "fieldSelector": "status.phase=Running"}

    async with cluster.watch(PODS, **query) as running:
        started = time.time()
        await asyncio.gather(
            *(cluster.api.create(PODS, {"metadata": metadata | {"name": n}, "spec": spec}) for n in names)
        )
        filled = await running.until("the plain pods to run", lambda: len(running.objects) == shape.hosts)
        # Without a grace period, each takes one request and does not wait for its kubelet.
        await asyncio.gather(*(cluster.api.delete(f"{PODS}/{name}") for name in names))
        emptied = await running.until("the plain pods to go", lambda: not running.objects)
    return Cycle(filled - started, emptied - filled)
