"""The operator's copy of the cluster. It never goes back in time, and it holds facts, not objects."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import ValidationError

from tpusystem.api import system
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem_operator.facts import Node, Pod
from tpusystem_operator.kube import parse as intake
from tpusystem_operator.kube.client import NODES, PODS, RUNS, SYSTEMS, Json, Resource
from tpusystem_operator.placement.demand import claims_of

log = logging.getLogger(__name__)


class Key(NamedTuple):
    """A system's name. Runs may use it while no such system exists."""

    namespace: str
    name: str


class Owner(NamedTuple):
    key: Key
    uid: str


@dataclass
class Ledger:
    """Which version of each object of one kind has been seen."""

    versions: dict[str, int] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    """Lately, so that the answer to our own write cannot bring one back."""
    removers: dict[str, Callable[[], None]] = field(default_factory=dict)


class Cache:
    def __init__(self, wake: Callable[[Key], None], pools_changed: Callable[[], None]) -> None:
        self._wake = wake
        self._pools_changed = pools_changed
        self.ledgers = {resource: Ledger() for resource in (SYSTEMS, RUNS, PODS, NODES)}
        self.systems: dict[Key, TPUSystem] = {}
        self.runs: dict[Key, dict[str, TPURun]] = defaultdict(dict)
        self.pods: dict[Key, dict[str, dict[str, Pod]]] = defaultdict(dict)
        """By the system's name, then its UID, then the pod's name."""
        self.owners: dict[str, Owner] = {}
        """By the pod's UID."""
        self.nodes: dict[str, Node] = {}
        self.tenants: dict[str, dict[str, Key]] = defaultdict(dict)
        """Our pods on each node, by their UID."""
        self._node_uids: dict[str, str] = {}

    def put(self, resource: Resource, raw: Json) -> None:
        ledger, metadata = self.ledgers[resource], raw["metadata"]
        uid, version = metadata["uid"], int(metadata["resourceVersion"])
        if uid in ledger.deleted or ledger.versions.get(uid, 0) >= version:
            return
        ledger.versions[uid] = version
        store = {SYSTEMS: self._put_system, RUNS: self._put_run, PODS: self._put_pod, NODES: self._put_node}
        try:
            ledger.removers[uid] = store[resource](raw)
        except ValidationError as error:
            log.error(
                "Cannot read %s %s; is the CRD from another version? %s",
                resource.plural,
                metadata["name"],
                error,
            )
        except Exception:
            # Anybody may put our label on a pod, and one odd object must not end the watch of all others.
            log.exception("Cannot read %s %s.", resource.plural, metadata["name"])

    def remove(self, resource: Resource, uid: str) -> None:
        ledger = self.ledgers[resource]
        ledger.deleted.add(uid)
        ledger.versions.pop(uid, None)
        if remover := ledger.removers.pop(uid, None):
            remover()

    def pods_of(self, owner: TPUSystem) -> dict[str, Pod]:
        return self.pods.get(key_of(owner), {}).get(owner.metadata.uid, {})

    def forget_pods(self, key: Key, uids: Collection[str]) -> None:
        """For deleted pods, once they are no longer evidence."""
        for owner_uid, pods in list(self.pods.get(key, {}).items()):
            for pod in [pod for pod in pods.values() if pod.uid in uids]:
                del pods[pod.name]
            if not pods:
                del self.pods[key][owner_uid]
        if not self.pods.get(key, True):
            del self.pods[key]
        for uid in uids:
            self.owners.pop(uid, None)

    def _put_system(self, raw: Json) -> Callable[[], None]:
        new = TPUSystem.model_validate(raw)
        key, uid = key_of(new), new.metadata.uid
        old = self.systems.get(key)
        if old is None or int(old.metadata.resource_version) < int(new.metadata.resource_version):
            self.systems[key] = new
        if old is not None and (claims_of(old) != claims_of(new) or old.status.observed_generation < 0):
            self._pools_changed()
        self._wake(key)

        def remove() -> None:
            if key in self.systems and self.systems[key].metadata.uid == uid:
                del self.systems[key]
                self._pools_changed()
                self._wake(key)

        return remove

    def _put_run(self, raw: Json) -> Callable[[], None]:
        run = TPURun.model_validate(raw)
        if run.status.finished:
            run = run.model_copy(update={"spec": run.spec.model_copy(update={"files": None, "env": None})})
        key, uid = Key(run.metadata.namespace, run.spec.system), run.metadata.uid
        self.runs[key][uid] = run
        self._wake(key)

        def remove() -> None:
            del self.runs[key][uid]
            if not self.runs[key]:
                del self.runs[key]
            self._wake(key)

        return remove

    def _put_pod(self, raw: Json) -> Callable[[], None]:
        references = raw["metadata"].get("ownerReferences", ())
        reference = next((r for r in references if r.get("controller") and r["kind"] == system.KIND), None)
        pod = intake.pod(raw)
        uid, name = pod.uid, pod.name
        if reference:
            # An owner is always in the pod's own namespace, whatever UID the pod names.
            self.owners[uid] = Owner(Key(raw["metadata"]["namespace"], reference["name"]), reference["uid"])
        if owner := self.owners.get(uid):
            pods = self.pods[owner.key].setdefault(owner.uid, {})
            if pod.node:
                self.tenants[pod.node][uid] = owner.key
            if pods.get(name) != pod:
                pods[name] = pod
                self._wake(owner.key)
        return lambda: self._mark_deleted(uid, name)

    def _mark_deleted(self, uid: str, name: str) -> None:
        owner = self.owners.get(uid)
        pods = self.pods.get(owner.key, {}).get(owner.uid, {}) if owner else {}
        if owner and name in pods and pods[name].uid == uid:
            pod = pods[name] = replace(pods[name], gone=True)
            if pod.node:
                self.tenants[pod.node].pop(uid, None)
                if not self.tenants[pod.node]:
                    del self.tenants[pod.node]
            self._wake(owner.key)

    def _put_node(self, raw: Json) -> Callable[[], None]:
        node, uid = intake.node(raw), raw["metadata"]["uid"]
        name = node.name
        self._node_uids[name] = uid
        if self.nodes.get(name) != node:
            self.nodes[name] = node
            self._node_changed(name)

        def remove() -> None:
            if self._node_uids.get(name) == uid:
                del self.nodes[name], self._node_uids[name]
                self._node_changed(name)

        return remove

    def _node_changed(self, name: str) -> None:
        self._pools_changed()
        for key in self.tenants.get(name, {}).values():
            self._wake(key)


def key_of(owner: TPUSystem) -> Key:
    return Key(owner.metadata.namespace, owner.metadata.name)
