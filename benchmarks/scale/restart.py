"""Kills the operator under the large system, and times its successor.

The time runs from the new process's start until it counts every agent as connected. The baseline lists the
pods and reviews their tokens. It makes no TLS handshakes with agents, whose ends share the operator's cores.
"""

import asyncio
import contextlib
import time

import aiohttp

from benchmarks.cluster import NAMESPACE, TIMEOUT_SECONDS
from benchmarks.rows import Row, Samples, within
from benchmarks.scale.bench import ScaleBench
from benchmarks.system import System
from tpusystem.api.common import Json
from tpusystem.model import wire

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_TOKENS = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default/token"


async def operator_restart(bench: ScaleBench) -> list[Row]:
    cluster, system = bench.cluster, await bench.system()
    before = await _pods_with_epoch(system)
    tokens = await asyncio.gather(*(_token(bench, pod) for pod in await system.pods()))
    metrics = await cluster.operator_metrics_url()
    floor, caught_up, checked = [], [], []
    for _ in range(bench.settings.repeats):
        started = time.time()
        await system.pods()
        await asyncio.gather(*(_review(bench, token) for token in tokens))
        floor.append(time.time() - started)
        await cluster.kill_operator()
        started = time.time()
        heard, answered = await asyncio.gather(_all_heard(metrics, system), system.check())
        caught_up.append(heard - started)
        checked.append(answered - started)
    sides = {
        "from the new process's start until it has heard from every agent": Samples(caught_up),
        "listing the pods and reviewing their tokens": Samples(floor),
        "from that start until all have also run a check that was asked for then": Samples(checked),
    }
    note = "One replica, ended by SIGKILL. The kubelet's back-off is left out."
    restarted = len(before - await _pods_with_epoch(system))
    return [
        within(f"catching up after an operator restart, {bench.size}", sides, 3, note),
        Row("workers that it restarted", restarted, "workers", ("<=", 0)),
    ]


async def _all_heard(metrics: str, system: System) -> float:
    """The operator counts an agent only once it has listed the cluster and reviewed that agent's token."""
    labels = f'namespace="{NAMESPACE}",system="{system.name}"'
    line = f"tpusystem_agents_connected{{{labels}}} {len(system.workers)}.0"
    async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession() as session:
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                async with session.get(metrics) as page:
                    if line in await page.text():
                        return time.time()
            await asyncio.sleep(0.1)


async def _pods_with_epoch(system: System) -> set[tuple[str, int]]:
    return {(pod["metadata"]["uid"], system.status["epoch"]) for pod in await system.pods()}


async def _token(bench: ScaleBench, pod: Json) -> str:
    spec = {"audiences": [wire.AUDIENCE], "boundObjectRef": {"kind": "Pod", "name": pod["metadata"]["name"]}}
    return str((await bench.cluster.api.create(_TOKENS, {"spec": spec}))["status"]["token"])


async def _review(bench: ScaleBench, token: str) -> None:
    spec = {"token": token, "audiences": [wire.AUDIENCE]}
    review = await bench.cluster.api.create(_TOKEN_REVIEWS, {"spec": spec})
    if not review["status"].get("authenticated"):
        raise RuntimeError(f"A pod's token was refused: {review['status']}")
