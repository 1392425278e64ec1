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
    DryRun,
    Event,
    Memory,
    PodChanges,
    Snapshot,
)
from tpusystem_operator.facts import Key, Owner, key_of, owner_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import RUNS, SYSTEMS
from tpusystem_operator.kube.writer import Writer
from tpusystem_operator.manifests import names
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.placer import Placer
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.refusals import POD_RETRY_SECONDS, RETRY_SECONDS, Refusals
from tpusystem_operator.resolved_spec import ResolvedSpec


@dataclass
class Notes:
    """What one system's passes carry from each to the next."""

    uid: str = ""
    memory: Memory = field(default_factory=Memory)
    refusals: Refusals = field(default_factory=Refusals)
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
            await self._dry_run(system, notes.refusals)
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
        return min(filter(None, [decision.wake_at, *refusals.retry_times(after=started)]), default=None)

    async def tidy_orphans(self, namespace: str) -> None:
        """For pods whose system is gone. The garbage collector deletes those that still name it."""
        systems = [system for key, system in self.cache.systems.items() if key.namespace == namespace]
        live = [system for system in systems if not system.metadata.deletion_timestamp]
        orphans = self.cache.orphans(namespace)
        pods = [pod for owned in orphans.values() for pod in owned.values()]
        # Restored from a backup, a system has a new UID, and its former pods would stand in its way for ever.
        stems, known = {names.stem(system.metadata.name) for system in live}, self.cache.ledgers[SYSTEMS].seen
        superseded = [
            pod
            for owner, owned in orphans.items()
            for pod in owned.values()
            if owner.uid not in known and not pod.leaving
            if (name := names.read_pod_name(pod.name)) and name.stem in stems
        ]
        for owner, owned in orphans.items():
            self._forget(owner, {pod.uid for pod in owned.values() if pod.gone})
        groups = {kueue.group_name(system.metadata, system.status.pods) for system in live}
        await self.writer.dissolve_groups(namespace, kueue.disbanded(pods, groups))
        await self.writer.delete_pods(namespace, superseded)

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
            dry_run=refusals.dry_run,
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
        self._forget(owner_of(system), {uid for uid, name in deleted.items() if name not in evidence})
        await self._change_pods(decided, spec, decision.pods, notes)
        await self.writer.delete(SYSTEMS, [system.metadata] if decision.delete_system else [])
        return decision

    async def _dry_run(self, system: TPUSystem, refusals: Refusals) -> None:
        """Tries the pods of a spec that has none yet, before anything is given up for them."""
        spec, pods = self.cache.specs[key_of(system)], system.status.pods
        if (
            not spec.size
            or system.spec.state is State.SHUTDOWN
            or (pods and pods.spec_hash == spec.spec_hash)
        ):
            refusals.dry_run = refusals.dry_run_key = refusals.dry_run_retry_at = None
            return
        depends_on, retry_at = (spec.spec_hash, pods is None), refusals.dry_run_retry_at
        if depends_on == refusals.dry_run_key and (retry_at is None or self.clock() < retry_at):
            return
        result: DryRun | None = DryRun(spec.spec_hash)
        pause = None
        try:
            await self.writer.try_pod(system, spec, new_pod_set(system, spec, self.defaults, 0))
        except (ApiError, TimeoutError) as error:
            result, pause = _judge_dry_run(spec, error, has_pods=pods is not None)
        refusals.dry_run, refusals.dry_run_key = result, depends_on
        refusals.dry_run_retry_at = self.clock() + pause if pause else None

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

    def _forget(self, owner: Owner, pod_uids: set[str]) -> None:
        if pod_uids:
            self.cache.forget_pods(owner, pod_uids)
            self.sessions.forget(owner, pod_uids)


def _judge_dry_run(
    spec: ResolvedSpec, error: Exception, has_pods: bool
) -> tuple[DryRun | None, float | None]:
    """The result, if there is one, and the seconds after which to ask again."""
    if not isinstance(error, ApiError) or not (error.is_invalid or error.is_forbidden):
        return None, POD_RETRY_SECONDS
    # The old pods still count against quota. And with no pods there is nothing to lose by waiting for policy.
    if error.is_forbidden and ("exceeded quota" in str(error) or not has_pods):
        return DryRun(spec.spec_hash), None
    return DryRun(spec.spec_hash, str(error)), RETRY_SECONDS


def _status_refused(resource: TPUSystem | TPURun, error: ApiError) -> Event:
    message = f"The API server refuses its status, so it will not be started and its status is stale: {error}"
    return Event(resource, EventReason.STATUS_REFUSED, message, warning=True)
