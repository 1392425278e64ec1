"""One process of the operator, wired as `main` wires it. All of this is lost when it restarts."""

import asyncio
from types import SimpleNamespace

from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.controller import Controller
from tpusystem_operator.dispatcher import Dispatcher
from tpusystem_operator.kube import resources
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.placer import Placer
from tpusystem_operator.reconciler import Reconciler
from tpusystem_operator.suspect_keeper import SuspectKeeper
from tpusystem_operator.usage.keeper import UsageKeeper
from tpusystem_operator.workqueue import WorkQueue

WATCHED = {one.plural: one for one in (resources.SYSTEMS, resources.RUNS, resources.PODS, resources.NODES)}
_NEVER_BEHIND = {
    one.plural: one for one in (resources.RUNS_CLAIMS, resources.NETWORK_POLICIES, resources.SUSPECTS)
}
_KINDS = WATCHED | _NEVER_BEHIND | {"slices": resources.SLICES}


class SwitchedLease(Lease):
    """Held whenever the test says so."""

    is_held = True


def run(coroutine):
    loop = asyncio.SelectorEventLoop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


class Operator:
    def __init__(self, api, defaults, events, forms_slices):
        self.api, self.queue = api, WorkQueue()
        self.lease = SwitchedLease(api, "tpusystem", "tpusystem", "operator", "https://operator")
        self.cache = cache = Cache(
            self.queue.wake, self.queue.placement_changed.set, api.clock, (), forms_slices
        )
        self.sessions = Sessions(cache.wake_owner, api.clock)
        self.usage = UsageKeeper(api, cache, self.lease, api.clock)
        cache.on_deleted = self.usage.note_deleted
        writer = ApiWriter(api, cache, self.lease, "https://operator", "authority")
        self.suspects = SuspectKeeper(cache, writer, b"secret", api.clock)
        self.reconciler = Reconciler(
            cache,
            self.sessions,
            Placer(cache),
            writer,
            SimpleNamespace(add=events.append),
            Metrics(cache, self.sessions, self.lease, api.clock),
            self.lease,
            defaults,
            api.clock,
            Dispatcher(cache, self.queue.wake, api.clock),
            self.usage,
        )
        self.controller = Controller(self.queue, self.reconciler)
        self._seen = {plural: len(api.events[plural]) for plural in _KINDS}
        for plural, resource in _KINDS.items():
            for raw in api.objects[plural].values():
                cache.put(resource, raw)

    def sync(self, plurals):
        """Delivers what the watches of these kinds have not yet."""
        for plural in (*plurals, *_NEVER_BEHIND):
            events = self.api.events[plural]
            for raw, deleted in events[self._seen[plural] :]:
                self.cache.note(_KINDS[plural], raw, deleted)
            self._seen[plural] = len(events)

    def reconcile(self, keys, place=True):
        async def passes():
            for key in keys:
                if place and self.queue.placement_changed.is_set():
                    self.controller.place()
                try:
                    await self.controller.reconcile(key)
                except ApiError:
                    continue
            await self.suspects.keep()

        run(passes())

    def record_report(self, pod_uid, report):
        """What the endpoint does with a report. Returns the order, if there is one."""
        owner = self.cache.owners.get(pod_uid)
        if owner is None or not self.cache.live_system(owner):
            return None
        self.sessions.record_report(owner, pod_uid, report)
        return self.sessions.order_for(owner, pod_uid, report) if self.lease.is_held else None

    def hang_up(self, pod_uid):
        if owner := self.cache.owners.get(pod_uid):
            self.sessions.hang_up(owner, pod_uid)
