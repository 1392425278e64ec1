"""Gives each system a loop of its own, and placement one for the whole cluster.

Events only wake a loop, so thousands of them make a few passes.
"""

import asyncio
import contextlib
import logging
import time

from tpusystem_operator.decisions.outputs.pacing import WINDOW
from tpusystem_operator.facts import Key
from tpusystem_operator.kube.cache import orphans_key, services_key, unbound_key
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.orphans import clean_up_orphans
from tpusystem_operator.reconciler import LoopState, Reconciler
from tpusystem_operator.service_keeper import ServiceKeeper
from tpusystem_operator.workqueue import WorkQueue, wait_until_due

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.01
_LONGEST_RETRY = 5
# Placement gets at most a tenth of the time, however fast the cluster changes.
_PLACEMENT_PAUSE_FACTOR = 9
_LONGEST_PLACEMENT_PAUSE = 2
# A pool that a system avoids becomes usable again with no event.
_PLACEMENT_SECONDS = 15


class Controller:
    def __init__(self, queue: WorkQueue, reconciler: Reconciler) -> None:
        self._queue = queue
        self._reconciler = reconciler
        self._states: dict[Key, LoopState] = {}
        self._service_keepers: dict[Key, ServiceKeeper] = {}
        self._queued_pods: dict[Key, int] = {}
        self._started_at = reconciler.clock()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._placement_loop())
            while True:
                loops.create_task(self._reconcile_loop(await self._queue.new_systems.get()))

    def place(self) -> None:
        self._queue.placement_changed.clear()
        for key in self._reconciler.placer.refresh(self._reconciler.clock()):
            self._queue.wake(key)

    async def reconcile(self, key: Key) -> float | None:
        """Makes one pass. Returns when to look again, if anything waits for a time."""
        reconciler = self._reconciler
        if key == orphans_key(key.namespace):
            await clean_up_orphans(key.namespace, reconciler.cache, reconciler.sessions, reconciler.writer)
            return None
        if key == services_key(key.namespace):
            return await self._service_keepers.setdefault(
                key, ServiceKeeper(reconciler, key.namespace)
            ).reconcile()
        try:
            if key == unbound_key(key.namespace):
                return await reconciler.reconcile_unbound(key.namespace)
            return await self._reconcile_system(key)
        finally:
            reconciler.dispatcher.refresh(key.namespace)

    async def _reconcile_system(self, key: Key) -> float | None:
        reconciler = self._reconciler
        system = reconciler.cache.systems.get(key)
        uid = system.metadata.uid if system else ""
        if key not in self._states or self._states[key].uid != uid:
            self._states[key] = LoopState(uid)
        state, is_broken = self._states[key], False
        try:
            return await reconciler.reconcile(key, state, max(self._started_at, reconciler.lease.held_since))
        except Exception as error:
            if is_broken := not isinstance(error, ApiError):
                reconciler.dispatcher.note(key, None)
            raise
        finally:
            reconciler.placer.set_stuck(key, is_broken or state.refusals.system_is_unwritable)

    async def _placement_loop(self) -> None:
        while True:
            started = time.perf_counter()
            self.place()
            await asyncio.sleep(
                min((time.perf_counter() - started) * _PLACEMENT_PAUSE_FACTOR, _LONGEST_PLACEMENT_PAUSE)
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PLACEMENT_SECONDS):
                    await self._queue.placement_changed.wait()

    async def _reconcile_loop(self, key: Key) -> None:
        woken, cache, retry = self._queue.by_system[key], self._reconciler.cache, _FIRST_RETRY
        while True:
            await self._queue.take_turn(key)
            woken.clear()
            try:
                wake_at, retry = await self.reconcile(key), _FIRST_RETRY
            except Exception as error:
                _log_failure(key, error)
                await asyncio.sleep(retry)
                retry = min(retry * 2, _LONGEST_RETRY)
                continue
            system = cache.systems.get(key)
            is_serving = key == services_key(key.namespace) and key.namespace in cache.servers
            if not (system or key in cache.runs or is_serving or woken.is_set()):
                break
            pods = cache.pods_of(system).values() if system else ()
            queued = sum(pod.is_queued for pod in pods)
            if queued and len(pods) >= WINDOW:
                # Large systems share the scheduler, so each waits for the others' pods too.
                self._queued_pods[key] = queued
                queued = sum(self._queued_pods.values())
            await wait_until_due(woken, len(pods), queued, wake_at)
            self._queued_pods.pop(key, None)
        del self._queue.by_system[key]
        self._states.pop(key, None)
        self._service_keepers.pop(key, None)


def _log_failure(key: Key, error: Exception) -> None:
    fields = {"namespace": key.namespace, "resource": key.name.strip()}
    if not isinstance(error, ApiError):
        log.exception("A pass failed.", extra=fields)
    elif not (error.is_conflict or error.is_missing):
        log.warning("A pass will be repeated: %s", error, extra=fields)
