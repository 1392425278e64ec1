"""Gives each system a loop of its own: take a snapshot, decide, carry the decision out.

Events only wake a loop, so thousands of them make a few passes.
"""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import dataclass, field

from tpusystem.api.system import TPUSystem
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.decisions.decide import decide, decide_without_system
from tpusystem_operator.decisions.snapshot import Decision, Defaults, Memory, Snapshot
from tpusystem_operator.kube.cache import Cache, Key, key_of
from tpusystem_operator.kube.client import RUNS, SYSTEMS, ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.writer import Refused, Writer
from tpusystem_operator.manifests import names
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.placer import Placer
from tpusystem_operator.workqueue import WorkQueue, rest

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.01
_LONGEST_RETRY = 5


@dataclass
class _Notes:
    """What one system's loop carries from pass to pass."""

    uid: str = ""
    memory: Memory = field(default_factory=Memory)
    endpoint_published: bool = False
    refusal: str | None = None
    refused_at: float = 0
    refused_generation: int = 0


@dataclass
class Controller:
    alarms: WorkQueue
    cache: Cache
    sessions: Sessions
    grants: Placer
    writer: Writer
    events: Events
    metrics: Metrics
    lease: Lease
    defaults: Defaults
    _started_at: float = 0

    async def run(self) -> None:
        self._started_at = time.time()
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._follow_pools())
            while True:
                loops.create_task(self._reconcile_loop(await self.alarms.new_systems.get()))

    async def _follow_pools(self) -> None:
        while True:
            await self.alarms.pools_changed.wait()
            self.alarms.pools_changed.clear()
            for key in self.grants.interested():
                self.alarms.wake(key)
            await asyncio.sleep(0.05)

    async def _reconcile_loop(self, key: Key) -> None:
        alarm, notes, retry = self.alarms.by_system[key], _Notes(), _FIRST_RETRY
        while True:
            alarm.clear()
            if (system := self.cache.systems.get(key)) and system.metadata.uid != notes.uid:
                notes = _Notes(system.metadata.uid)
            try:
                wake_at = await self._pass(key, notes)
                retry = _FIRST_RETRY
            except Exception as error:
                _log_failure(key, error)
                await asyncio.sleep(retry)
                retry = min(retry * 2, _LONGEST_RETRY)
                continue
            if key not in self.cache.systems and key not in self.cache.runs and key not in self.cache.pods:
                break
            pods = [pod for owned in self.cache.pods.get(key, {}).values() for pod in owned.values()]
            await rest(alarm, len(pods), sum(pod.is_queued for pod in pods), wake_at)
        del self.alarms.by_system[key]

    async def _pass(self, key: Key, notes: _Notes) -> float:
        system = self.cache.systems.get(key)
        buried = {
            pod.uid: pod.name
            for pods in self.cache.pods.get(key, {}).values()
            for pod in pods.values()
            if pod.gone
        }
        if system and not system.metadata.deletion_timestamp:
            decision = decide(self._snapshot(key, system, notes))
            system = await self._commit(key, system, decision, notes)
            await self._arrange_pods(system, decision, notes)
        else:
            system = None
            decision = decide_without_system(
                key.name, list(self.cache.runs.get(key, {}).values()), time.time()
            )
            await self._write_runs(decision)
            self._release(key, decision)
        await self.writer.delete_runs(decision.expired_runs)
        await self._tidy(key, system, buried)
        retry_at = notes.refused_at + _LONGEST_RETRY if system and notes.refusal else math.inf
        return min(decision.wake_at or math.inf, retry_at)

    def _snapshot(self, key: Key, system: TPUSystem, notes: _Notes) -> Snapshot:
        now = time.time()
        return Snapshot(
            now=now,
            system=system,
            defaults=self.defaults,
            pods=self.cache.pods_of(system),
            nodes=self.cache.nodes,
            heard=self.sessions.heard.get(key, {}),
            runs=list(self.cache.runs.get(key, {}).values()),
            offer=lambda: self.grants.offer_for(system, now),
            refusal=notes.refusal,
            memory=notes.memory,
            listening_since=max(self._started_at, self.lease.held_since),
        )

    async def _commit(self, key: Key, system: TPUSystem, decision: Decision, notes: _Notes) -> TPUSystem:
        decided = system.model_copy(update={"status": decision.status})
        changed = decision.status is not system.status
        with self.grants.reserving(decided) if changed else contextlib.nullcontext():
            await self._write_runs(decision)
            if changed:
                await self.writer.write_status(SYSTEMS, system.metadata, decision.status)
        notes.memory = decision.memory
        self.metrics.note(system, decision)
        self._release(key, decision)
        return decided

    async def _write_runs(self, decision: Decision) -> None:
        for write in decision.run_writes:
            await self.writer.write_status(RUNS, write.run.metadata, write.status)

    def _release(self, key: Key, decision: Decision) -> None:
        self.sessions.publish(key, decision.orders)
        for event in decision.events:
            self.events.add(event)

    async def _arrange_pods(self, system: TPUSystem, decision: Decision, notes: _Notes) -> None:
        namespace, generation = system.metadata.namespace, system.metadata.generation
        await self.writer.delete_pods(namespace, decision.deletions)
        if not decision.creations:
            notes.refusal = None
        elif generation != notes.refused_generation or time.time() >= notes.refused_at + _LONGEST_RETRY:
            try:
                await self.writer.create_pods(system, decision.creations)
                notes.refusal, notes.endpoint_published = None, True
            except Refused as refusal:
                notes.refusal, notes.refused_at, notes.refused_generation = (
                    str(refusal),
                    time.time(),
                    generation,
                )
                self.alarms.wake(key_of(system))
        await self.writer.ungate_pods(namespace, decision.ungates)
        if system.status.pods and not notes.endpoint_published and not notes.refusal:
            # The certificate authority may be new, as after a reinstall.
            await self.writer.publish_endpoint(system)
            notes.endpoint_published = True

    async def _tidy(self, key: Key, system: TPUSystem | None, buried: dict[str, str]) -> None:
        status = system.status if system else None
        slices = status.slices or () if status and status.launch else ()
        evidence = {worker.pod for entry in slices for worker in entry.workers or ()} if buried else set()
        forgotten = {uid for uid, name in buried.items() if name not in evidence}
        if forgotten:
            self.cache.forget_pods(key, forgotten)
            self.sessions.forget(key, forgotten)
        group = names.pod_group(system.metadata, status.pods) if system and status and status.pods else None
        pods = (pod for pods in self.cache.pods.get(key, {}).values() for pod in pods.values())
        if disbanded := [pod for pod in pods if pod.group not in (None, group) and not pod.gone]:
            await self.writer.dissolve_groups(key.namespace, disbanded)


def _log_failure(key: Key, error: Exception) -> None:
    fields = {"namespace": key.namespace, "resource": key.name}
    if not isinstance(error, ApiError):
        log.exception("A pass failed.", extra=fields)
    elif not (error.is_conflict or error.is_missing):
        log.warning("A pass will be repeated: %s", error, extra=fields)
