"""One pass over one system: take a snapshot, decide, and carry the decision out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State
from tpusystem_operator import kueue
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.decisions.decide import decide, decide_without_system
from tpusystem_operator.decisions.pods.plan import HURRIED_GRACE_SECONDS
from tpusystem_operator.decisions.pods.replacement import new_pod_set
from tpusystem_operator.decisions.snapshot import (
    Decision,
    Defaults,
    Event,
    Memory,
    PodChanges,
    Snapshot,
)
from tpusystem_operator.dry_runs import DryRuns, is_needed
from tpusystem_operator.facts import Key, key_of, owner_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import RUNS, SYSTEMS
from tpusystem_operator.kube.writer import Writer
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.placer import Placer
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.refusals import POD_RETRY_SECONDS, Refusals
from tpusystem_operator.resolved_spec import ResolvedSpec


@dataclass
class Notes:
    """What one system's passes carry from each to the next."""

    uid: str = ""
    memory: Memory = field(default_factory=Memory)
    refusals: Refusals = field(default_factory=Refusals)
    dry_runs: DryRuns = field(default_factory=DryRuns)
    endpoint_published: bool = False


@dataclass
class Reconciler:
    cache: Cache
    sessions: Sessions
    placer: Placer
    writer: Writer
    events: Events
    metrics: Metrics
    lease: Lease
    defaults: Defaults
    clock: Callable[[], float]

    async def reconcile(self, key: Key, notes: Notes, listening_since: float) -> float | None:
        """Returns when to look again, if anything waits for a time. Raises `ApiError`."""
        self.lease.require()
        started = self.clock()
        if system := self._live_system(key):
            await self._dry_run(system, notes)
        refusals, runs = notes.refusals, self.cache.runs.get(key, {})
        for uid in refusals.run_retry_at.keys() - runs.keys():
            refusals.forget_run(uid)
        if system := self._live_system(key):
            decision = await self._reconcile_system(system, notes, listening_since)
        else:
            decision = decide_without_system(
                key.name, list(runs.values()), self.clock(), set(refusals.run_retry_at)
            )
            self._announce(await self._write_runs(decision, refusals))
        await self.writer.delete(RUNS, decision.expired_runs)
        retries = (
            time for time in (notes.dry_runs.retry_at, *refusals.retry_times()) if time and time > started
        )
        return min(filter(None, [decision.wake_at, *retries]), default=None)

    def _live_system(self, key: Key) -> TPUSystem | None:
        system = self.cache.systems.get(key)
        return system if system and not system.metadata.deletion_timestamp else None

    async def _reconcile_system(self, system: TPUSystem, notes: Notes, listening_since: float) -> Decision:
        key, refusals = key_of(system), notes.refusals
        spec, pods = self.cache.specs[key], self.cache.pods_of(system)
        snapshot = Snapshot(
            now=self.clock(),
            system=system,
            spec=spec,
            defaults=self.defaults,
            pods=pods,
            nodes=self.cache.nodes,
            reports=self.sessions.reports.get(owner_of(system), {}),
            runs=list(self.cache.runs.get(key, {}).values()),
            offer=self.placer.offer_for(system),
            dry_run=notes.dry_runs.result,
            pod_refusal=refusals.pod if refusals.pod_spec_hash == spec.spec_hash else None,
            unwritable_runs=set(refusals.run_retry_at),
            memory=notes.memory,
            listening_since=listening_since,
        )
        decision, deleted = decide(snapshot), {pod.uid: pod.name for pod in pods.values() if pod.gone}
        decided = system.model_copy(update={"status": decision.status})
        with self.placer.reserving(system, decided):
            decision = await self._write_runs(decision, refusals)
            if decision.status is not system.status:
                await self._write_system(system, decision, refusals)
        notes.memory, refusals.system_status = decision.memory, 0
        self.metrics.note(system, decision)
        self.sessions.publish(owner_of(system), decision.orders)
        self._announce(decision)

        # A deleted pod is evidence until its epoch has ended.
        workers = (w for entry in decided.status.slices or () for w in entry.workers or ())
        evidence = {worker.pod for worker in workers} if deleted and decided.status.launch else set()
        if forgotten := {uid for uid, name in deleted.items() if name not in evidence}:
            self.cache.forget_pods(owner_of(system), forgotten)
            self.sessions.forget(owner_of(system), forgotten)
        await self._change_pods(decided, spec, decision.pods, notes)
        await self.writer.delete(SYSTEMS, [system.metadata] if decision.delete_system else [])
        return decision

    async def _dry_run(self, system: TPUSystem, notes: Notes) -> None:
        spec = self.cache.specs[key_of(system)]
        if not is_needed(system, spec, pods_are_refused=bool(notes.refusals.pod)):
            notes.dry_runs = DryRuns()
        elif notes.dry_runs.is_due(system, spec, self.clock()):
            try:
                await self.writer.try_pod(system, spec, new_pod_set(system, spec, self.defaults, serial=0))
                notes.dry_runs.record(system, spec, None, self.clock())
            except (ApiError, TimeoutError) as error:
                notes.dry_runs.record(system, spec, error, self.clock())

    async def _write_runs(self, decision: Decision, refusals: Refusals) -> Decision:
        """Returns the decision less what was not written. Only an essential write can end the pass."""
        unwritten = set()
        for write in decision.run_writes:
            uid = write.run.metadata.uid
            if self.clock() < refusals.run_retry_at.get(uid, 0):
                unwritten.add(uid)
                continue
            try:
                await self.writer.write_status(RUNS, write.run.metadata, write.status)
                refusals.forget_run(uid)
            except ApiError as error:
                if error.is_refusal:
                    was_writable = uid not in refusals.run_retry_at
                    refusals.note_run_refused(uid, self.clock())
                    if was_writable and uid in refusals.run_retry_at:
                        self.events.add(_status_refused(write.run, error))
                if write.essential or not (error.is_refusal or error.is_conflict or error.is_missing):
                    raise
                unwritten.add(uid)
        return replace(
            decision,
            run_writes=[write for write in decision.run_writes if write.run.metadata.uid not in unwritten],
            events=[event for event in decision.events if event.about.metadata.uid not in unwritten],
        )

    async def _write_system(self, system: TPUSystem, decision: Decision, refusals: Refusals) -> None:
        try:
            await self.writer.write_status(SYSTEMS, system.metadata, decision.status)
        except ApiError as error:
            was_writable = not refusals.system_is_unwritable
            refusals.system_status += error.is_refusal
            if was_writable and refusals.system_is_unwritable:
                self.events.add(_status_refused(system, error))
            if refusals.system_is_unwritable and system.spec.state is State.SHUTDOWN:
                # The chips must come free all the same. The agents stop in order when their pods go.
                pods = [pod for pod in self.cache.pods_of(system).values() if not pod.leaving]
                await self.writer.delete_pods(system.metadata.namespace, pods)
            raise

    async def _change_pods(
        self, system: TPUSystem, spec: ResolvedSpec, changes: PodChanges, notes: Notes
    ) -> None:
        """A step that fails does not keep the later ones from being tried."""
        writer, namespace, errors = self.writer, system.metadata.namespace, []
        group = kueue.group_name(system.metadata, system.status.pods)
        steps: tuple[Callable[[], Awaitable[None]], ...] = (
            lambda: writer.delete_pods(namespace, changes.deletions),
            lambda: writer.delete_pods(namespace, changes.hurried, HURRIED_GRACE_SECONDS),
            lambda: self._create_pods(system, spec, changes, notes),
            lambda: writer.ungate_pods(namespace, changes.ungates),
            lambda: writer.reclaim_pods(system.metadata, changes.reclaims),
            lambda: writer.dissolve_groups(
                namespace, kueue.disbanded(self.cache.pods_of(system).values(), [group])
            ),
        )
        for step in steps:
            try:
                await step()
            except ApiError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    async def _create_pods(
        self, system: TPUSystem, spec: ResolvedSpec, changes: PodChanges, notes: Notes
    ) -> None:
        refusals = notes.refusals
        if not changes.creations:
            refusals.pod = None
            if system.status.pods and not notes.endpoint_published:
                # The certificate authority may be new, as after a reinstall.
                await self.writer.publish_endpoint(system)
                notes.endpoint_published = True
        elif (
            not refusals.pod
            or refusals.pod_spec_hash != spec.spec_hash
            or self.clock() >= refusals.pod_retry_at
        ):
            try:
                await self.writer.create_pods(system, spec, changes.creations)
                refusals.pod, notes.endpoint_published = None, True
            except ApiError as error:
                if not error.is_refusal:
                    raise
                if refusals.pod is None:
                    self.cache.wake_owner(owner_of(system))
                refusals.pod, refusals.pod_spec_hash = str(error), spec.spec_hash
                refusals.pod_retry_at = self.clock() + POD_RETRY_SECONDS

    def _announce(self, decision: Decision) -> None:
        for event in decision.events:
            self.events.add(event)


def _status_refused(resource: TPUSystem | TPURun, error: ApiError) -> Event:
    message = f"The API server refuses its status, so that is stale, and nothing new starts for it: {error}"
    return Event(resource, EventReason.STATUS_REFUSED, message, warning=True)
