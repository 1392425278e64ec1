"""The operator's copy of the cluster. It holds parsed facts, and ignores versions older than its own."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import ValidationError

from tpusystem.api.common import Json
from tpusystem.api.run import TPURun
from tpusystem.api.suspect import TPUSuspect
from tpusystem.api.system import TPUSystem
from tpusystem_operator.dispatch.shared_queue import SharedQueue
from tpusystem_operator.facts import GkeSlice, Key, Node, Owner, Pod, key_of, owner_of
from tpusystem_operator.hardware.suspicions import Suspicions
from tpusystem_operator.kube import parse
from tpusystem_operator.kube.resources import (
    NETWORK_POLICIES,
    NODES,
    PODS,
    RUNS,
    RUNS_CLAIMS,
    SLICES,
    SUSPECTS,
    SYSTEMS,
    ApiResource,
)
from tpusystem_operator.manifests.network_policies import Policy
from tpusystem_operator.namespace_storage import NamespaceStorage
from tpusystem_operator.resolved_spec import ResolvedSpec, resolve_spec
from tpusystem_operator.run_index import RunIndex

log = logging.getLogger(__name__)

Remover = Callable[[], None]


class SeenObject(NamedTuple):
    version: int
    namespace: str
    remove: Remover | None


@dataclass
class VersionIndex:
    """Which version of each object of one kind has been seen."""

    seen: dict[str, SeenObject] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    """Recently deleted UIDs, so that the answer to our own write cannot bring an object back."""

    def version_of(self, uid: str) -> int:
        return self.seen[uid].version if uid in self.seen else 0

    def uids_in(self, namespace: str) -> set[str]:
        return {uid for uid, seen in self.seen.items() if namespace in ("", seen.namespace)}


def orphans_key(namespace: str) -> Key:
    """Stands for the pods in a namespace whose system is gone, or never was."""
    return Key(namespace, "")


def unbound_key(namespace: str) -> Key:
    """Stands for the runs in a namespace that have a selector and no system.

    The name is longer than a run's `system` can be.
    """
    return Key(namespace, "(any system)".ljust(254))


def services_key(namespace: str) -> Key:
    """Stands for the Services of a namespace's runs."""
    return Key(namespace, "(services)".ljust(254))


class Cache:
    def __init__(
        self,
        wake: Callable[[Key], None],
        placement_changed: Callable[[], None],
        clock: Callable[[], float] = time.time,
        namespaces: Collection[str] = (),
        forms_slices: bool = False,
    ) -> None:
        """Without `namespaces`, all are watched."""
        self._namespaces = namespaces
        self.forms_slices = forms_slices
        self._wake = wake
        self._clock = clock
        self.placement_changed = placement_changed
        self.systems: dict[Key, TPUSystem] = {}
        self.specs: dict[Key, ResolvedSpec] = {}
        self.runs: dict[Key, dict[str, TPURun]] = {}
        """Each run is under the system that it names or is bound to."""
        self.shared: dict[str, SharedQueue] = {}
        """By namespace."""
        self.servers: dict[str, dict[str, TPURun]] = {}
        """The runs that have `serve`, by namespace and then by UID."""
        self._indexes: dict[str, RunIndex] = {}
        self.pods: dict[Owner, dict[str, Pod]] = {}
        """Each owner's pods, by name."""
        self.owners: dict[str, Owner] = {}
        """By the pod's UID."""
        self.storage: dict[str, NamespaceStorage] = {}
        """By namespace."""
        self.policies: dict[str, dict[str, Policy]] = {}
        """By namespace, and then by name."""
        self.nodes: dict[str, Node] = {}
        self.node_changes = 0
        """How often `nodes` has changed."""
        self.slices: dict[str, GkeSlice] = {}
        self.suspects: dict[str, TPUSuspect] = {}
        self.suspicions = Suspicions(())
        self.on_system: Callable[[TPUSystem], None] = lambda _: None
        """Is called with each new version of a system."""
        self.on_suspect: Callable[[], None] = lambda: None
        self.pod_placed_at = 0.0
        """When a pod of any system last got its node."""
        self.on_deleted: Callable[[TPUSystem | TPURun], None] = lambda _: None
        """Is called with the last version of each deleted system or run."""
        self._keys: dict[Owner, Key] = {}
        self._run_keys: dict[str, Key] = {}
        self._pods_on: dict[str, set[str]] = defaultdict(set)
        self._chip_users: dict[str, str] = {}
        """The node of each pod that has chips and no owner of ours, by the pod's UID."""
        self._node_uids: dict[str, str] = {}
        self._stores: dict[ApiResource, Callable[[Json], Remover | None]] = {
            SYSTEMS: self._put_system,
            RUNS: self._put_run,
            PODS: self._put_pod,
            NODES: self._put_node,
            SLICES: self._put_slice,
            SUSPECTS: self._put_suspect,
            RUNS_CLAIMS: self._put_storage,
            NETWORK_POLICIES: self._put_policy,
        }
        self.version_indexes = {resource: VersionIndex() for resource in self._stores}

    def note(self, resource: ApiResource, raw: Json, deleted: bool) -> None:
        """Takes an event from a watch."""
        self.put(resource, raw)
        if deleted and raw["metadata"]["uid"] in self.version_indexes[resource].seen:
            self.remove(resource, raw["metadata"]["uid"])

    def put(self, resource: ApiResource, raw: Json) -> None:
        versions, metadata = self.version_indexes[resource], raw["metadata"]
        uid, version = metadata["uid"], int(metadata["resourceVersion"])
        if uid in versions.deleted or versions.version_of(uid) >= version:
            return
        remove = versions.seen[uid].remove if uid in versions.seen else None
        try:
            # Most of a cluster's pods are not ours and hold no chips, so nothing is kept of them.
            if resource is PODS and uid not in versions.seen and not parse.concerns_us(raw):
                return
            remove = self._stores[resource](raw)
        except ValidationError as error:
            message = "Cannot read %s %s; is the CRD from another version? %s"
            log.error(message, resource.plural, metadata["name"], error)
        except Exception:
            # One odd object must not end the watch of all others.
            log.exception("Cannot read %s %s.", resource.plural, metadata["name"])
        versions.seen[uid] = SeenObject(version, metadata.get("namespace", ""), remove)

    def remove(self, resource: ApiResource, uid: str) -> None:
        versions = self.version_indexes[resource]
        versions.deleted.add(uid)
        if (seen := versions.seen.pop(uid, None)) and seen.remove:
            seen.remove()

    def live_system(self, owner: Owner) -> TPUSystem | None:
        system = self.systems[self._keys[owner]] if owner in self._keys else None
        return system if system and not system.metadata.deletion_timestamp else None

    def index_of(self, namespace: str) -> RunIndex:
        return self._indexes.get(namespace) or RunIndex()

    def pods_of(self, system: TPUSystem) -> dict[str, Pod]:
        return self.pods.get(owner_of(system), {})

    def orphans(self, namespace: str) -> dict[Owner, dict[str, Pod]]:
        """The pods of systems that are gone or going. One that exists but cannot be read keeps its own."""
        owners = (owner for owner in self.pods if owner.namespace == namespace and self.is_gone(owner))
        return {owner: self.pods[owner] for owner in owners}

    def is_gone(self, owner: Owner) -> bool:
        """A system in a namespace that is not watched may be another operator's."""
        if self._namespaces and owner.namespace not in self._namespaces:
            return False
        if owner in self._keys:
            return self.live_system(owner) is None
        seen = self.version_indexes[SYSTEMS].seen.get(owner.uid)
        return seen is None or seen.namespace != owner.namespace

    def occupied(self) -> set[str]:
        """Returns the nodes whose chips are held by pods that belong to no system."""
        orphans = (
            pod for owner, pods in self.pods.items() if owner not in self._keys for pod in pods.values()
        )
        return {*self._chip_users.values(), *(pod.node for pod in orphans if pod.node and not pod.leaving)}

    def wake_owner(self, owner: Owner) -> None:
        self._wake(self._keys[owner] if self.live_system(owner) else orphans_key(owner.namespace))

    def forget_pods(self, owner: Owner, uids: Collection[str]) -> None:
        """Forgets deleted pods, once decisions no longer need them as evidence."""
        pods = self.pods.get(owner, {})
        for pod in [pod for pod in pods.values() if pod.uid in uids]:
            del pods[pod.name]
        if not pods:
            self.pods.pop(owner, None)
        for uid in uids:
            self.owners.pop(uid, None)

    def _put_system(self, raw: Json) -> Remover:
        new = parse.system(raw)
        key, owner = key_of(new), owner_of(new)
        old = self.systems.get(key)
        if old is None or int(old.metadata.resource_version) < int(new.metadata.resource_version):
            edited = old is None or _spec_version(old) != _spec_version(new)
            if edited:
                self.specs[key] = resolve_spec(new)
            if old:
                del self._keys[owner_of(old)]
            self.systems[key], self._keys[owner] = new, key
            if old is None or edited or _placement(old) != _placement(new):
                self.placement_changed()
            self._wake(key)
            self.on_system(new)
            if edited:
                self._wake(orphans_key(key.namespace))

        def remove() -> None:
            self.on_deleted(new)
            if self._keys.pop(owner, None):
                del self.systems[key], self.specs[key]
                self.placement_changed()
                self._wake(key)
            self._wake(orphans_key(key.namespace))

        return remove

    def _put_run(self, raw: Json) -> Remover:
        run = parse.run(raw)
        namespace, uid = run.metadata.namespace, run.metadata.uid
        system = run.spec.system or run.status.system
        key = Key(namespace, system) if system else unbound_key(namespace)
        if self._run_keys.get(uid, key) != key:
            self._unfile_run(uid)
        self.runs.setdefault(key, {})[uid], self._run_keys[uid] = run, key
        if not run.spec.system:
            if namespace not in self.shared:
                self.shared[namespace] = SharedQueue()
            self.shared[namespace].put(run)
        if run.spec.serve:
            self.servers.setdefault(namespace, {})[uid] = run
            self._wake(services_key(namespace))
        self._wake(key)
        self._wake_for(self._indexes.setdefault(namespace, RunIndex()).put(run))

        def remove() -> None:
            self.on_deleted(run)
            self._unfile_run(uid)
            self._wake_for(self._indexes[namespace].remove(run))
            if self._indexes[namespace].is_empty:
                del self._indexes[namespace]
            if run.spec.serve:
                del self.servers[namespace][uid]
                if not self.servers[namespace]:
                    del self.servers[namespace]
                self._wake(services_key(namespace))
            if queue := self.shared.get(namespace):
                queue.remove(uid)
                if queue.is_empty:
                    del self.shared[namespace]

        return remove

    def _wake_for(self, runs: Collection[TPURun]) -> None:
        for run in runs:
            if queue := self.shared.get(run.metadata.namespace):
                queue.examine_again(run.metadata.uid)
            self._wake(self._run_keys[run.metadata.uid])

    def _unfile_run(self, uid: str) -> None:
        key = self._run_keys.pop(uid)
        del self.runs[key][uid]
        if not self.runs[key]:
            del self.runs[key]
        self._wake(key)

    def _put_pod(self, raw: Json) -> Remover:
        uid = raw["metadata"]["uid"]
        owner = self.owners.get(uid) or parse.owner(raw)
        self._set_chip_user(uid, None if owner else parse.node_with_chips(raw))
        if owner is None:
            return lambda: self._set_chip_user(uid, None)
        pod = parse.pod(raw, owner)
        self.owners[uid] = owner
        self._set_pod(owner, pod)
        name = pod.name
        return lambda: self._mark_deleted(owner, name, uid)

    def _set_chip_user(self, uid: str, node: str | None) -> None:
        if self._chip_users.pop(uid, None) != node:
            self.placement_changed()
        if node:
            self._chip_users[uid] = node

    def _mark_deleted(self, owner: Owner, name: str, uid: str) -> None:
        pod = self.pods.get(owner, {}).get(name)
        if pod and pod.uid == uid:
            self._set_pod(owner, replace(pod, gone=True))

    def _set_pod(self, owner: Owner, pod: Pod) -> None:
        pods = self.pods.setdefault(owner, {})
        old, pods[pod.name] = pods.get(pod.name), pod
        if old == pod:
            return
        if old and old.uid != pod.uid:
            self.owners.pop(old.uid, None)
        if old and old.node and (pod.gone or old.uid != pod.uid):
            self._pods_on[old.node].discard(old.uid)
            if not self._pods_on[old.node]:
                del self._pods_on[old.node]
        if pod.node and not pod.gone:
            self._pods_on[pod.node].add(pod.uid)
            if old and not old.node:
                self.pod_placed_at = self._clock()
        if old is None or (old.node, old.leaving, old.other_gates) != (
            pod.node,
            pod.leaving,
            pod.other_gates,
        ):
            system = self.live_system(owner)
            # Within the pools that a system holds, thousands of pods may move and change no offer.
            slices = (*(system.status.slices or (None,)), *(system.status.spares or ())) if system else ()
            if not system or len(system.status.held_pools) < len(slices):
                self.placement_changed()
        self.wake_owner(owner)

    def _put_node(self, raw: Json) -> Remover:
        node, uid = parse.node(raw), raw["metadata"]["uid"]
        name = node.name
        self._node_uids[name] = uid
        if (old := self.nodes.get(name)) != node:
            self.nodes[name] = node
            self._node_changed(name)
            # A TPUSuspect says whether its hardware is in the cluster.
            if old is None or (old.machine, old.chips) != (node.machine, node.chips):
                self.on_suspect()

        def remove() -> None:
            if self._node_uids.get(name) == uid:
                del self.nodes[name], self._node_uids[name]
                self._node_changed(name)
                self.on_suspect()

        return remove

    def _put_slice(self, raw: Json) -> Remover:
        new = parse.gke_slice(raw)
        old, self.slices[new.name] = self.slices.get(new.name), new
        if old is None or old.partitions != new.partitions:
            self.placement_changed()
        if new.owner and new != old:
            self.wake_owner(new.owner)

        def remove() -> None:
            if self.slices.get(new.name) == new:
                del self.slices[new.name]
                self.placement_changed()
                if new.owner:
                    self.wake_owner(new.owner)

        return remove

    def _put_suspect(self, raw: Json) -> Remover:
        suspect = TPUSuspect.model_validate(raw)
        name = suspect.metadata.name
        self.suspects[name] = suspect
        self._suspects_changed(concerns_all=suspect.spec.verdict is not None)

        def remove() -> None:
            if self.suspects.get(name) is suspect:
                del self.suspects[name]
                self._suspects_changed()

        return remove

    def _suspects_changed(self, concerns_all: bool = False) -> None:
        self.suspicions = Suspicions(self.suspects.values())
        self.placement_changed()
        self.on_suspect()
        # The rest learn of it in their next pass, which is at most some seconds away.
        for key, system in self.systems.items():
            if concerns_all or system.status.unfiled_incidents or system.status.suspects:
                self._wake(key)

    def _put_storage(self, raw: Json) -> Remover:
        namespace, storage = raw["metadata"]["namespace"], NamespaceStorage.of(raw)
        self.storage[namespace] = storage
        self._wake_all_in(namespace)

        def remove() -> None:
            if self.storage.get(namespace) is storage:
                del self.storage[namespace]
                self._wake_all_in(namespace)

        return remove

    def _put_policy(self, raw: Json) -> Remover:
        namespace, name, policy = raw["metadata"]["namespace"], raw["metadata"]["name"], Policy.of(raw)
        old = self.policies.setdefault(namespace, {}).get(name)
        self.policies[namespace][name] = policy

        def wake_those_affected(by: Policy) -> None:
            owners = [Owner(namespace, uid) for uid in by.owners]
            if owners and all(map(self.live_system, owners)):
                for owner in owners:
                    self.wake_owner(owner)
            else:
                self._wake_all_in(namespace)

        def remove() -> None:
            if self.policies.get(namespace, {}).get(name) is policy:
                del self.policies[namespace][name]
                if not self.policies[namespace]:
                    del self.policies[namespace]
                wake_those_affected(policy)

        if policy != old:
            wake_those_affected(policy)
        return remove

    def _wake_all_in(self, namespace: str) -> None:
        for key in self.systems:
            if key.namespace == namespace:
                self._wake(key)

    def _node_changed(self, name: str) -> None:
        self.node_changes += 1
        self.placement_changed()
        for uid in self._pods_on.get(name, ()):
            self.wake_owner(self.owners[uid])


def _spec_version(system: TPUSystem) -> tuple[object, ...]:
    """Changes whenever the resolved spec may have."""
    metadata = system.metadata
    return metadata.uid, metadata.generation, metadata.labels, metadata.deletion_timestamp


def _placement(system: TPUSystem) -> tuple[object, ...]:
    """The part of status that placement reads."""
    status, pods = system.status, system.status.pods
    pod_set = pods and (pods.spec_hash, pods.serial, pods.refused, pods.slices_formed_by)
    is_new = status.observed_generation < 0
    spares = [
        (one.id, status.pool_held_by(one), one.refused, one.launch is None) for one in status.spares or ()
    ]
    members = status.slice_pools, status.min_slices, status.launch is None
    return pod_set, members, spares, is_new, status.recovery.avoided
