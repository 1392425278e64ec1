"""Every kind of fault: how it is injected and cleared, and what the operator ought to say of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

import psutil

import tpusystem
from benchmarks.cluster import NAMESPACE, PODS
from benchmarks.shared_folder import command
from benchmarks.soak.rig import DISK_LIMIT, MEMORY_LIMIT, SOAK_TIMEOUT_SECONDS, Rig
from benchmarks.system import new_name
from tpusystem.api.common import Json
from tpusystem.model.reports import Reason

STRAGGLER = "Straggler"
SLOW_HOST = "SlowHost"
HANG_SECONDS = 6
"""Every run gets this `hangTimeoutSeconds`, so that any fault can provoke a false alarm."""


@dataclass(frozen=True)
class FaultTarget:
    rig: Rig
    worker: Json
    pool: str
    run: str | None


Action = Callable[[FaultTarget], Awaitable[None]]


class When(Enum):
    IDLE = (False,)
    RUNNING = (True,)
    EITHER = (False, True)


async def _nothing(target: FaultTarget) -> None:
    """A fault that is over as soon as it has happened needs no clearing."""


@dataclass(frozen=True)
class SoakFault:
    name: str
    reason: str | None
    """None when no worker is at fault, and all work ought to carry on."""
    inject: Action
    clear: Action = _nothing
    when: When = When.EITHER
    whole_pool: bool = False
    weight: int = 1
    """Faults that are over quickly come more often, which keeps the soak short."""
    is_programs_own: bool = False
    """It spends a restart, and shows only in the run's status."""
    needs_a_majority: bool = False
    """With only two hosts, neither can be singled out."""
    is_harmless: bool = False
    """It only looks like a hang."""
    has_no_culprit: bool = False
    is_an_order: bool = False
    """The program itself causes the fault when told to, on whichever node it then runs."""
    restarts_the_run: bool = False
    """The run starts again although nothing has failed."""

    @property
    def ends_the_epoch(self) -> bool:
        return self.reason not in (None, STRAGGLER, SLOW_HOST)


def _in_sandbox(
    name: str, reason: str, weight: int, reveal: Action | None = None, whole_pool: bool = False
) -> SoakFault:
    """`reveal` opens or checks the chips, which happens only while no run is active."""

    async def inject(target: FaultTarget) -> None:
        target.rig.sandbox.fault(name, target.worker["node"])
        if reveal:
            await reveal(target)

    async def clear(target: FaultTarget) -> None:
        target.rig.sandbox.clear_fault(target.worker["node"])

    return SoakFault(name, reason, inject, clear, When.IDLE if reveal else When.EITHER, whole_pool, weight)


async def _reopen(target: FaultTarget) -> None:
    await target.rig.system.reinitialize()


async def _check(target: FaultTarget) -> None:
    await target.rig.system.request_check()


async def _delete_pod(target: FaultTarget) -> None:
    await target.rig.cluster.delete(f"{PODS}/{target.worker['pod']}")


async def _evict_pod(target: FaultTarget) -> None:
    pod = target.worker["pod"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    await target.rig.cluster.api.create(f"{PODS}/{pod}/eviction", eviction)


async def _kill_agent(target: FaultTarget) -> None:
    psutil.Process(target.rig.sandbox.container_pids(NAMESPACE, target.worker["pod"])[0]).kill()


def _in_program(name: str, reason: str | None, order: str, on_all: bool = False) -> SoakFault:
    """`order` is one of the workload's orders with its number. `{}` is replaced by the worker's id."""

    async def withdraw(target: FaultTarget) -> None:
        for file in target.rig.folder.path.glob(f"{target.run}.order-*"):
            file.unlink(missing_ok=True)

    async def inject(target: FaultTarget) -> None:
        assert target.run
        rank = target.worker["id"]
        target.rig.folder.write_flag(target.run, f"order-{'all' if on_all else rank}", order.format(rank))

    return SoakFault(
        name,
        reason,
        inject,
        withdraw,
        when=When.RUNNING,
        is_an_order=True,
        is_programs_own=reason not in (None, Reason.HOST_STUCK, SLOW_HOST),
        needs_a_majority=reason == Reason.PROGRAMS_DIVERGED,
        is_harmless=reason is None,
    )


async def _remove_pool(target: FaultTarget) -> None:
    target.rig.remove_pool(target.pool)


async def _restore_pool(target: FaultTarget) -> None:
    target.rig.add_pool(target.pool)


async def _add_other_pool(target: FaultTarget) -> None:
    target.rig.add_pool()


async def _kill_operator(target: FaultTarget) -> None:
    (await target.rig.cluster.operator()).kill()


async def _stop_api_server(target: FaultTarget) -> None:
    await asyncio.to_thread(target.rig.sandbox.stop_api_server)


async def _start_api_server(target: FaultTarget) -> None:
    # Meanwhile the loop has to notice that its open connections are dead.
    await asyncio.to_thread(target.rig.sandbox.start_api_server)


async def _outrank(target: FaultTarget) -> None:
    name, system = new_name("urgent"), target.rig.system
    await system.start_run(name, command("one_step", name), start="Warm", priority=1)
    await system.succeeded(name, SOAK_TIMEOUT_SECONDS)


async def _lose_a_spare(target: FaultTarget) -> None:
    rig = target.rig
    await rig.set_spares(1)
    await rig.until_spares_are_ready()
    members = {worker["pod"] for worker in rig.system.workers}
    spares = sorted({pod["metadata"]["name"] for pod in await rig.system.pods()} - members)
    await rig.cluster.delete(f"{PODS}/{spares[target.worker['id']]}")


async def _crash_a_session(target: FaultTarget) -> None:
    rig = target.rig
    client = tpusystem.connect(NAMESPACE, kubeconfig=rig.sandbox.kubeconfig)
    session = rig.session = await asyncio.to_thread(
        client.session, rig.system.name, timeout=SOAK_TIMEOUT_SECONDS
    )
    await asyncio.to_thread(session.execute, "import jax")
    rig.sandbox.fault("crash", target.worker["node"])


async def _close_the_session(target: FaultTarget) -> None:
    if session := target.rig.session:
        await asyncio.to_thread(session.close)


KINDS = (
    _in_sandbox("crash", Reason.RUNTIME_CRASHED, 12),
    _in_sandbox("hang", Reason.WORKER_UNRESPONSIVE, 2),
    _in_sandbox("busy", Reason.DEVICE_BUSY, 2, _reopen),
    _in_sandbox("missing-chip", Reason.DEVICE_COUNT_MISMATCH, 3, _reopen),
    _in_sandbox("no-tpu", Reason.NO_DEVICES, 3, _reopen),
    _in_sandbox("wrong-answer", Reason.CHECK_FAILED, 3, _check),
    _in_sandbox("slow", STRAGGLER, 3, _check),
    _in_sandbox("node-loss", Reason.NODE_LOST, 1),
    _in_sandbox("preempt", Reason.PREEMPTED, 1, whole_pool=True),
    _in_sandbox("maintenance", Reason.MAINTENANCE, 1),
    SoakFault("pod-deleted", Reason.POD_DELETED, _delete_pod),
    SoakFault("pod-evicted", Reason.POD_EVICTED, _evict_pod),
    SoakFault("agent-killed", Reason.AGENT_RESTARTED, _kill_agent),
    replace(_in_sandbox("tpu-fault", Reason.TPU_FAULT, 6), when=When.RUNNING),
    _in_program("out-of-memory", Reason.OUT_OF_MEMORY, f"allocate {MEMORY_LIMIT}"),
    _in_program("out-of-disk", Reason.OUT_OF_DISK, f"fill_the_disk {DISK_LIMIT + (1 << 20)}"),
    replace(
        _in_program("late-at-a-barrier", Reason.HOST_STUCK, "miss_a_barrier {}", on_all=True),
        is_programs_own=True,
    ),
    replace(
        _in_program("all-fail-alike", Reason.PROGRAM_FAILED, "find_nan 7", on_all=True),
        has_no_culprit=True,
        weight=4,
    ),
    replace(_in_program("joined-twice", Reason.JOINED_TWICE, "join_again 0"), has_no_culprit=True),
    replace(_in_program("thread-died", None, "lose_a_thread 7"), weight=2),
    _in_program("stuck", Reason.HOST_STUCK, "sleep 600"),
    _in_program("stuck-with-the-gil", Reason.HOST_STUCK, "hold_the_gil 600"),
    _in_program("left-early", Reason.HOST_LEFT, "leave 0"),
    replace(_in_program("failed", Reason.PROGRAM_FAILED, "leave 42"), weight=8),
    replace(_in_program("diverged", Reason.PROGRAMS_DIVERGED, "diverge 512"), weight=3),
    _in_program("always-late", SLOW_HOST, "slow_down 300"),
    _in_program("pause-on-all", None, f"sleep {HANG_SECONDS - 1}", on_all=True),
    _in_program("evaluating-alone", None, f"evaluate {HANG_SECONDS + 2}"),
    _in_program("long-compile", None, f"compile_slowly {HANG_SECONDS + 2}"),
    SoakFault("pool-recreated", Reason.PREEMPTED, _remove_pool, _restore_pool, whole_pool=True),
    SoakFault("pool-renamed", Reason.PREEMPTED, _remove_pool, _add_other_pool, whole_pool=True),
    SoakFault("session-crashed", Reason.RUNTIME_CRASHED, _crash_a_session, _close_the_session, When.IDLE),
    SoakFault("spare-lost", None, _lose_a_spare),
    SoakFault("outranked", None, _outrank, when=When.RUNNING, weight=3, restarts_the_run=True),
    SoakFault("operator-killed", None, _kill_operator),
    SoakFault("api-server-restarted", None, _stop_api_server, _start_api_server),
)


def draw_kinds(kinds: list[SoakFault], chance: random.Random) -> Iterator[SoakFault]:
    """Yields each kind once, so that none is left out by luck, and then kinds by their weights."""
    yield from chance.sample(kinds, len(kinds))
    deck = [kind for kind in kinds for _ in range(kind.weight)]
    while True:
        yield from chance.sample(deck, len(deck))
