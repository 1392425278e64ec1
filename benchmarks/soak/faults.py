"""Every kind of fault: how it is injected and cleared, and what the operator ought to say of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from enum import Enum

import psutil

from benchmarks.cluster import NAMESPACE, PODS
from benchmarks.soak.rig import MEMORY_LIMIT, Rig
from tpusystem.model.reports import Reason
from tpusystem_sandbox.kubelet.api import Object

STRAGGLER = "Straggler"


@dataclass(frozen=True)
class Target:
    rig: Rig
    worker: Object
    pool: str
    run: str | None


Action = Callable[[Target], Awaitable[None]]


class When(Enum):
    IDLE = (False,)
    RUNNING = (True,)
    EITHER = (False, True)


async def _nothing(target: Target) -> None:
    """For faults that are over as soon as they have happened."""


@dataclass(frozen=True)
class Kind:
    name: str
    reason: str | None
    """None when no worker is at fault, and all work ought to carry on."""
    inject: Action
    clear: Action = _nothing
    when: When = When.EITHER
    whole_pool: bool = False
    weight: int = 1
    """Faults that are over quickly come more often, which keeps the soak short."""


def _in_sandbox(
    name: str, reason: str, weight: int, reveal: Action | None = None, whole_pool: bool = False
) -> Kind:
    """`reveal` opens or checks the chips, which happens only while no run is active."""

    async def inject(target: Target) -> None:
        target.rig.sandbox.fault(name, target.worker["node"])
        if reveal:
            await reveal(target)

    async def clear(target: Target) -> None:
        target.rig.sandbox.clear_fault(target.worker["node"])

    return Kind(name, reason, inject, clear, When.IDLE if reveal else When.EITHER, whole_pool, weight)


async def _reopen(target: Target) -> None:
    await target.rig.system.reinitialize()


async def _check(target: Target) -> None:
    await target.rig.system.request_check()


async def _delete_pod(target: Target) -> None:
    await target.rig.cluster.delete(f"{PODS}/{target.worker['pod']}")


async def _evict_pod(target: Target) -> None:
    pod = target.worker["pod"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    await target.rig.cluster.api.create(f"{PODS}/{pod}/eviction", eviction)


async def _kill_agent(target: Target) -> None:
    psutil.Process(target.rig.sandbox.container_pids(NAMESPACE, target.worker["pod"])[0]).kill()


async def _exhaust_memory(target: Target) -> None:
    assert target.run
    target.rig.folder.tell(target.run, f"allocate-{target.worker['id']}", str(MEMORY_LIMIT))


async def _remove_pool(target: Target) -> None:
    target.rig.remove_pool(target.pool)


async def _restore_pool(target: Target) -> None:
    target.rig.add_pool(target.pool)


async def _add_other_pool(target: Target) -> None:
    target.rig.add_pool()


async def _kill_operator(target: Target) -> None:
    (await target.rig.cluster.operator()).kill()


async def _stop_api_server(target: Target) -> None:
    await asyncio.to_thread(target.rig.sandbox.stop_api_server)


async def _start_api_server(target: Target) -> None:
    # Meanwhile the loop has to notice that its open connections are dead.
    await asyncio.to_thread(target.rig.sandbox.start_api_server)


KINDS = (
    _in_sandbox("crash", Reason.RUNTIME_CRASHED, 6),
    _in_sandbox("hang", Reason.WORKER_UNRESPONSIVE, 2),
    _in_sandbox("busy", Reason.DEVICE_BUSY, 2, _reopen),
    _in_sandbox("missing-chip", Reason.DEVICE_COUNT_MISMATCH, 3, _reopen),
    _in_sandbox("no-tpu", Reason.NO_DEVICES, 3, _reopen),
    _in_sandbox("wrong-answer", Reason.CHECK_FAILED, 3, _check),
    _in_sandbox("slow", STRAGGLER, 3, _check),
    _in_sandbox("node-loss", Reason.NODE_LOST, 1),
    _in_sandbox("preempt", Reason.PREEMPTED, 1, whole_pool=True),
    _in_sandbox("maintenance", Reason.MAINTENANCE, 1),
    Kind("pod-deleted", Reason.POD_DELETED, _delete_pod),
    Kind("pod-evicted", Reason.POD_EVICTED, _evict_pod),
    Kind("agent-killed", Reason.AGENT_RESTARTED, _kill_agent),
    Kind("out-of-memory", Reason.OUT_OF_MEMORY, _exhaust_memory, when=When.RUNNING),
    Kind("pool-recreated", Reason.PREEMPTED, _remove_pool, _restore_pool, whole_pool=True),
    Kind("pool-renamed", Reason.PREEMPTED, _remove_pool, _add_other_pool, whole_pool=True),
    Kind("operator-killed", None, _kill_operator),
    Kind("api-server-restarted", None, _stop_api_server, _start_api_server),
)


def deal(kinds: list[Kind], chance: random.Random) -> Iterator[Kind]:
    """Each kind once, and then from a weighted deck, so that no kind is left out by luck."""
    yield from chance.sample(kinds, len(kinds))
    deck = [kind for kind in kinds for _ in range(kind.weight)]
    while True:
        yield from chance.sample(deck, len(deck))
