"""One pass over one system: take a snapshot, decide, and carry the decision out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State
from tpusystem.api.system_status import SystemStatus
from tpusystem_operator import kueue
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.decisions.decide import decide, decide_for_unbound, decide_without_system
from tpusystem_operator.decisions.outputs.pod_changes import SHORT_GRACE_SECONDS
from tpusystem_operator.decisions.pods.replacement import new_pod_set
from tpusystem_operator.decisions.state.decision import Decision, PodChanges
from tpusystem_operator.decisions.state.memory import Memory
from tpusystem_operator.decisions.state.snapshot import CubeFacts, Defaults, Snapshot
from tpusystem_operator.dispatcher import Dispatcher
from tpusystem_operator.dry_runs import DryRuns, is_needed
from tpusystem_operator.facts import Key, Owner, key_of, owner_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import RUNS, SYSTEMS
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.neighbours import neighbours_of
from tpusystem_operator.placer import Placer
from tpusystem_operator.policy_writer import PolicyWriter
from tpusystem_operator.refusals import POD_RETRY_SECONDS, Refusals
from tpusystem_operator.resolved_spec import ResolvedSpec
from tpusystem_operator.run_writer import RunWriter, status_refused
from tpusystem_operator.usage.keeper import UsageKeeper

# A burst of new runs must not keep the event loop from the systems.
_EXAMINED_PER_PASS = 100
_EXAMINE_AGAIN_SECONDS = 1


@dataclass
class LoopState:
    """What one system's passes carry from each to the next."""

    uid: str = ""
    memory: Memory = field(default_factory=Memory)
    refusals: Refusals = field(default_factory=Refusals)
    dry_runs: DryRuns = field(default_factory=DryRuns)
    policy_writer: PolicyWriter = field(default_factory=PolicyWriter)
    endpoint_published: bool = False
    slice_refusal: str | None = None


@dataclass
class Reconciler:
    cache: Cache
    sessions: Sessions
    placer: Placer
    writer: ApiWriter
    events: Events
    metrics: Metrics
    lease: Lease
    defaults: Defaults
    clock: Callable[[], float]
    dispatcher: Dispatcher
    usage: UsageKeeper
    writes_policies: bool = True

    async def reconcile(self, key: Key, state: LoopState, listening_since: float) -> float | None:
        """Returns when to look again, if anything waits for a time. Raises `ApiError`."""
        self.lease.require()
        started = self.clock()
        if system := self._live_system(key):
            await self._dry_run(system, state)
        refusals, runs = state.refusals, self.cache.runs.get(key, {})
        refusals.keep_only(runs)
        if system := self._live_system(key):
            decision = await self._reconcile_system(system, state, listening_since)
        else:
            self.dispatcher.note(key, None)
            unwritable, former = set(refusals.run_retry_at), self._former_systems(key)
            decision = decide_without_system(
                key.name,
                list(runs.values()),
                self.clock(),
                unwritable,
                former,
                self.cache.index_of(key.namespace),
                self.defaults.notifications,
            )
            self._announce(await self._write_runs(decision, refusals))
        await self.usage.save_before_deleting(decision.expired_runs)
        await self.writer.delete(RUNS, decision.expired_runs)
        times = state.dry_runs.retry_at, state.policy_writer.retry_at, *refusals.retry_times()
        retries = (time for time in times if time and time > started)
        return min(filter(None, [decision.wake_at, *retries]), default=None)

    async def reconcile_unbound(self, namespace: str) -> float | None:
        """A pass over the runs that have a selector and no system, and that have changed or are due."""
        self.lease.require()
        queue = self.cache.shared.get(namespace)
        if queue is None or not self.dispatcher.knows_all_systems(namespace):
            return None
        state = self.dispatcher.state_of(namespace)
        state.refusals.keep_only(queue.runs)
        queue.mark_due(self.clock())
        for run in filter(None, map(queue.runs.get, queue.unexamined()[:_EXAMINED_PER_PASS])):
            neighbours = neighbours_of([run], self.cache, self.clock())
            decision = decide_for_unbound(
                run,
                state.systems,
                self.clock(),
                neighbours,
                self.cache.index_of(namespace),
                self.defaults.notifications,
            )
            written = await self._write_runs(decision, state.refusals)
            self._announce(written)
            await self.usage.save_before_deleting(decision.expired_runs)
            await self.writer.delete(RUNS, decision.expired_runs)
            is_done = len(written.run_writes) == len(decision.run_writes)
            retry_at = state.refusals.run_retry_at.get(
                run.metadata.uid, self.clock() + _EXAMINE_AGAIN_SECONDS
            )
            queue.note_examined(run, decision.wake_at if is_done else retry_at)
            self.dispatcher.refresh(namespace)
        retries = (time for time in state.refusals.retry_times() if time > self.clock())
        return min(filter(None, [queue.next_examination(self.clock()), *retries]), default=None)

    async def write_runs(self, decision: Decision) -> None:
        """For a decision that is about runs alone. Raises `ApiError` unless all of it was written."""
        for write in decision.run_writes:
            await self.writer.write_run_status(write.run, write.status)
        self.metrics.note_runs(decision)
        self._announce(decision)

    async def _write_runs(self, decision: Decision, own: Refusals) -> Decision:
        def refusals_of(run: TPURun) -> Refusals:
            is_offered = run is decision.bound_run
            return self.dispatcher.state_of(run.metadata.namespace).refusals if is_offered else own

        written = await RunWriter(self.writer, self.events, self.clock).write(decision, refusals_of)
        self.metrics.note_runs(written)
        return written

    def _former_systems(self, key: Key) -> set[str]:
        system = self._live_system(key)
        runs = self.cache.runs.get(key, {}).values() if key.namespace in self.cache.shared else ()
        uids = {run.status.system_uid or "" for run in runs} - {system.metadata.uid if system else ""}
        pods = {uid: self.cache.pods.get(Owner(key.namespace, uid), {}).values() for uid in uids}
        return {uid for uid in uids if any(pod.node and not (pod.gone or pod.finished) for pod in pods[uid])}

    def _live_system(self, key: Key) -> TPUSystem | None:
        system = self.cache.systems.get(key)
        return system if system and not system.metadata.deletion_timestamp else None

    async def _reconcile_system(
        self, system: TPUSystem, state: LoopState, listening_since: float
    ) -> Decision:
        key, refusals = key_of(system), state.refusals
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
            storage=self.cache.storage.get(key.namespace),
            offer=self.placer.offer_for(system),
            spare_offers=self.placer.offers_for_spares(system),
            dry_run=state.dry_runs.result,
            pod_refusal=refusals.of_pods(spec.spec_hash, of_spares=False),
            spare_pod_refusal=refusals.of_pods(spec.spec_hash, of_spares=True),
            unwritable_runs=set(refusals.run_retry_at),
            memory=state.memory,
            listening_since=listening_since,
            pod_placed_at=self.cache.pod_placed_at,
            run_offer=self.dispatcher.offer_for(system),
            was_unwritable=self.clock() < refusals.system_retry_at,
            former_systems=self._former_systems(key),
            neighbours=neighbours_of(self.cache.runs.get(key, {}).values(), self.cache, self.clock()),
            index=self.cache.index_of(key.namespace),
            cubes=self._cube_facts(system, state),
            suspicions=self.cache.suspicions,
        )
        decision, deleted = decide(snapshot), {pod.uid: pod.name for pod in pods.values() if pod.gone}
        decided = system.model_copy(update={"status": decision.status})
        self.dispatcher.note(key, decision.availability)
        with self.placer.reserving(system, decided), self.dispatcher.binding(key, decision.bound_run):
            decision = await self._write_runs(decision, refusals)
            if decision.status is not system.status:
                await self._write_system(system, decision, refusals)
        state.memory, refusals.system_status = decision.memory, 0
        self.metrics.note(system, decision)
        self.sessions.publish(owner_of(system), decision.orders)
        self._announce(decision)

        # A deleted pod is evidence until its epoch has ended.
        evidence = _pods_in_an_epoch(decided.status) if deleted else set()
        if forgotten := {uid for uid, name in deleted.items() if name not in evidence}:
            self.cache.forget_pods(owner_of(system), forgotten)
            self.sessions.forget(owner_of(system), forgotten)
        await self._change_pods(decided, spec, decision, state)
        if decision.delete_system:
            await self.usage.save_before_deleting([system.metadata])
            await self.writer.delete(SYSTEMS, [system.metadata])
        return decision

    def _cube_facts(self, system: TPUSystem, state: LoopState) -> CubeFacts:
        slices = self.cache.slices if self.cache.forms_slices else None
        return CubeFacts(
            self.placer.has_cubes_for(system), self.placer.puts_on_cubes(system), slices, state.slice_refusal
        )

    async def _dry_run(self, system: TPUSystem, state: LoopState) -> None:
        spec = self.cache.specs[key_of(system)]
        if not is_needed(
            system, spec, pods_are_refused=bool(state.refusals.pod and not state.refusals.pod_was_a_spares)
        ):
            state.dry_runs = DryRuns()
        elif state.dry_runs.is_due(system, spec, self.clock()):
            storage = self.cache.storage.get(system.metadata.namespace)
            try:
                pods = new_pod_set(system, spec, self.defaults, 0, storage, self.placer.puts_on_cubes(system))
                may_select_a_pool = await self.writer.try_pod(system, spec, pods)
                state.dry_runs.record(system, spec, None, self.clock(), may_select_a_pool)
            except (ApiError, TimeoutError) as error:
                state.dry_runs.record(system, spec, error, self.clock())

    async def _write_system(self, system: TPUSystem, decision: Decision, refusals: Refusals) -> None:
        try:
            await self.writer.write_status(SYSTEMS, system.metadata, decision.status)
        except ApiError as error:
            was_writable = not refusals.system_is_unwritable
            if error.is_refusal:
                refusals.note_system_refused(self.clock())
            if was_writable and refusals.system_is_unwritable:
                self.events.add(status_refused(system, error))
            if refusals.system_is_unwritable and system.spec.state is State.SHUTDOWN:
                # The chips must be freed anyway. The agents stop gracefully when their pods are deleted.
                pods = [pod for pod in self.cache.pods_of(system).values() if not pod.leaving]
                await self.writer.delete_pods(system.metadata.namespace, pods)
            raise

    async def _change_pods(
        self, system: TPUSystem, spec: ResolvedSpec, decision: Decision, state: LoopState
    ) -> None:
        """Also changes their Slices. A step that fails does not keep the later ones from being tried."""
        changes = decision.pods
        writer, namespace, errors = self.writer, system.metadata.namespace, []
        group = kueue.group_name(system.metadata, system.status.pods)
        steps: tuple[Callable[[], Awaitable[None]], ...] = (
            lambda: writer.delete_pods(namespace, changes.deletions),
            lambda: writer.delete_pods(namespace, changes.fast_deletions, SHORT_GRACE_SECONDS),
            lambda: writer.delete_slices(decision.unwanted_slices),
            lambda: self._create_slices(system, decision, state),
            lambda: self._write_policy(system, spec, state.policy_writer),
            lambda: self._create_pods(system, spec, changes, state),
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

    async def _create_slices(self, system: TPUSystem, decision: Decision, state: LoopState) -> None:
        state.slice_refusal = None
        try:
            await self.writer.create_slices(system, decision.new_slices)
        except ApiError as error:
            state.slice_refusal = str(error) if error.is_refusal or error.is_missing else None
            raise

    async def _write_policy(self, system: TPUSystem, spec: ResolvedSpec, policy_writer: PolicyWriter) -> None:
        if self.writes_policies:
            await policy_writer.update(system, spec, self.cache, self.writer, self.events, self.clock())

    async def _create_pods(
        self, system: TPUSystem, spec: ResolvedSpec, changes: PodChanges, state: LoopState
    ) -> None:
        refusals = state.refusals
        if not changes.creations:
            refusals.pod = None
            if system.status.pods and not state.endpoint_published:
                # The certificate authority may be new, as after a reinstall.
                await self.writer.publish_endpoint(system)
                state.endpoint_published = True
        elif (
            not refusals.of_pods(spec.spec_hash, changes.creates_spares)
            or self.clock() >= refusals.pod_retry_at
        ):
            try:
                # A large system's pods come in many batches, and the agent's zip is costly to apply.
                is_mid_way = any(pod.is_queued for pod in self.cache.pods_of(system).values())
                if not (is_mid_way and state.endpoint_published):
                    await self.writer.publish_mounts(system)
                await self.writer.create_pods(system, spec, changes.creations)
                refusals.pod, state.endpoint_published = None, True
            except ApiError as error:
                if not error.is_refusal:
                    raise
                if refusals.pod is None:
                    self.cache.wake_owner(owner_of(system))
                refusals.pod, refusals.pod_spec_hash = str(error), spec.spec_hash
                refusals.pod_was_a_spares = changes.creates_spares
                refusals.pod_retry_at = self.clock() + POD_RETRY_SECONDS

    def _announce(self, decision: Decision) -> None:
        for event in decision.events:
            self.events.add(event)


def _pods_in_an_epoch(status: SystemStatus) -> set[str]:
    slices = [
        *(status.slices or () if status.launch else ()),
        *(one for one in status.spares or () if one.launch),
    ]
    return {worker.pod for entry in slices for worker in entry.workers or ()}
