"""Builds the objects that belong to a system. It only builds them."""

import base64
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api import common, system
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem.api.template import RESERVED_VOLUME_PREFIX, without_nulls
from tpusystem.model import labels, wire
from tpusystem_operator.decisions.runs.attempts import GRACE_SECONDS
from tpusystem_operator.decisions.snapshot import NewPod, Ungate
from tpusystem_operator.manifests import bundle, names
from tpusystem_operator.placement.demand import claims_of
from tpusystem_operator.placement.matching import REQUIRED, TPU_TOLERATION, required_terms
from tpusystem_operator.resolved_spec import QUEUE_LABEL, shape_of

Json = dict[str, Any]

GATE = "tpusystem.dev/placement"
KEEPS_OFF = "tpusystem.dev/keeps-off"
GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"

_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_SHARED_MEMORY = "/dev/shm"
_TOKEN_SECONDS = 3600
_AGENT_EXIT_SECONDS = 5
_DEFAULT_IMAGE_USER = 65532


class Pods:
    """Builds one system's pods, from its spec and from what status records of the present set."""

    def __init__(self, owner: TPUSystem) -> None:
        assert owner.status.pods and owner.status.shape
        self._owner = owner
        self._set = owner.status.pods
        self._size = owner.status.shape
        self._shape = shape_of(self._size)
        template = without_nulls(owner.spec.template or {})
        self._metadata = self._shared_metadata(template.get("metadata", {}))
        self._spec = self._shared_spec(template.get("spec", {}))

    def pod(self, new: NewPod, non_root: bool = False) -> Json:
        place = {labels.SLICE: str(new.slice_id), labels.WORKER: str(new.worker_id)}
        metadata = self._metadata | {"name": new.name, "labels": self._metadata["labels"] | place}
        spec = dict(self._spec)
        if new.pool:
            spec["nodeSelector"] = spec["nodeSelector"] | {labels.NODE_POOL: new.pool}
        if new.gated:
            spec["schedulingGates"] = [*spec.get("schedulingGates", []), {"name": GATE}]
        if non_root:
            spec["securityContext"] = {"runAsNonRoot": True} | spec["securityContext"]
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _shared_metadata(self, theirs: Json) -> Json:
        owner = self._owner.metadata
        metadata = _owned_by(self._owner)
        metadata["labels"] = theirs.get("labels", {}) | metadata["labels"]
        metadata["annotations"] = {
            "kubectl.kubernetes.io/default-container": labels.WORKER_CONTAINER,
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        } | theirs.get("annotations", {})
        if group := names.pod_group(owner, self._set):
            metadata["labels"] |= {QUEUE_LABEL: self._set.queue, GROUP_LABEL: group}
            metadata["labels"] |= {
                key: value for key, value in owner.labels.items() if key == _PRIORITY_LABEL
            }
            metadata["annotations"] |= {
                "kueue.x-k8s.io/pod-group-total-count": str(self._shape.hosts * self._size.slices),
                "kueue.x-k8s.io/pod-group-serving": "true",
            }
        return metadata

    def _shared_spec(self, theirs: Json) -> Json:
        wanted = self._owner.spec
        containers = theirs.get("containers", [])
        their_worker: Json = next(
            (entry for entry in containers if entry["name"] == labels.WORKER_CONTAINER), {}
        )
        worker = self._worker(their_worker)
        mounted = {mount["name"] for mount in worker["volumeMounts"]}
        spec = {
            "terminationGracePeriodSeconds": max(wanted.timeouts.shutdown_seconds, GRACE_SECONDS)
            + _AGENT_EXIT_SECONDS,
            "automountServiceAccountToken": "serviceAccountName" in theirs,
            "enableServiceLinks": False,
            # The agent finds the operator by its Service's name.
            "dnsPolicy": "ClusterFirstWithHostNet" if theirs.get("hostNetwork") else "ClusterFirst",
            **theirs,
            "restartPolicy": "Always",
            "containers": [worker, *(entry for entry in containers if entry is not their_worker)],
            "volumes": [*(v for v in self._volumes() if v["name"] in mounted), *theirs.get("volumes", [])],
            "nodeSelector": theirs.get("nodeSelector", {}),
            "securityContext": self._pod_security(theirs, their_worker),
        }
        if self._set.platform is Platform.TPU:
            shape = {labels.ACCELERATOR: self._shape.generation.label, labels.TOPOLOGY: self._shape.topology}
            spec["nodeSelector"] = spec["nodeSelector"] | shape
            spec["tolerations"] = [*theirs.get("tolerations", []), TPU_TOLERATION]
        return spec | _narrowed(spec, self._node_rules())

    def _node_rules(self) -> dict[str, list[Json]]:
        allowed = self._owner.spec.node_pools
        avoided = [entry.node for entry in self._owner.status.recovery.avoided if entry.node]
        # A slice keeps the pool that it holds, even if spec.nodePools has since been edited to leave it out.
        pools = {*allowed, *claims_of(self._owner)} if allowed else set()
        return {
            "matchExpressions": _on_pools("In", pools),
            "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in avoided],
        }

    def _worker(self, theirs: Json) -> Json:
        variables: list[Json] = [
            {"name": wire.POD_UID, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
            {"name": wire.SYSTEM_UID, "value": self._owner.metadata.uid},
        ]
        resources = dict(theirs.get("resources", {}))
        if self._set.platform is Platform.TPU:
            resources["limits"] = resources.get("limits", {}) | {
                labels.TPU_RESOURCE: self._shape.chips_per_host
            }
        else:
            variables.append({"name": wire.CPU_DEVICES, "value": str(self._shape.devices_per_host)})
        their_mounts = theirs.get("volumeMounts", [])
        mounts = [
            {
                "name": _volume("agent"),
                "mountPath": str(PurePosixPath(wire.AGENT_ZIP).parent),
                "readOnly": True,
            },
            {"name": _volume("credentials"), "mountPath": wire.CREDENTIALS, "readOnly": True},
            {"name": _volume("work"), "mountPath": wire.WORK},
        ]
        if all(mount["mountPath"].rstrip("/") != _SHARED_MEMORY for mount in their_mounts):
            mounts.append({"name": _volume("shm"), "mountPath": _SHARED_MEMORY})
        security = theirs.get("securityContext", {})
        if not security.get("privileged") and "capabilities" not in security:
            security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}} | security
        return {
            "terminationMessagePolicy": "FallbackToLogsOnError",
            **theirs,
            "name": labels.WORKER_CONTAINER,
            "image": self._set.image,
            "command": bundle.command(self._owner.spec.python, self._set.agent),
            "env": [*variables, *theirs.get("env", [])],
            "resources": resources,
            "volumeMounts": [*mounts, *their_mounts],
            "securityContext": security,
        }

    def _pod_security(self, theirs: Json, their_worker: Json) -> Json:
        security: Json = {"seccompProfile": {"type": "RuntimeDefault"}} | theirs.get("securityContext", {})
        chosen = {"runAsUser", "runAsNonRoot"} & {*security, *their_worker.get("securityContext", {})}
        others = (
            len(theirs.get("containers", [])) - bool(their_worker) + len(theirs.get("initContainers", []))
        )
        # Users' own images, and their sidecars, mostly run as root.
        if self._owner.spec.image is None and not chosen and not others:
            return security | {"runAsNonRoot": True, "runAsUser": _DEFAULT_IMAGE_USER}
        return security

    def _volumes(self) -> list[Json]:
        owner = self._owner.metadata
        token = {"audience": wire.AUDIENCE, "expirationSeconds": _TOKEN_SECONDS, "path": "token"}
        sources = [{"serviceAccountToken": token}, {"configMap": {"name": names.operator_config_map(owner)}}]
        return [
            {"name": _volume("agent"), "configMap": {"name": names.agent_config_map(owner, self._set.agent)}},
            {"name": _volume("credentials"), "projected": {"sources": sources}},
            {"name": _volume("work"), "emptyDir": {}},
            {"name": _volume("shm"), "emptyDir": {"medium": "Memory"}},
        ]


def ungating(ungate: Ungate, pod: Json | None) -> Json:
    """A strategic merge patch. `pod` is needed to keep off pools: its affinity may only be added to."""
    spec: Json = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}
    metadata: Json = {"uid": ungate.pod.uid}
    if ungate.pool:
        spec["nodeSelector"] = {labels.NODE_POOL: ungate.pool}
    elif pod:
        spec |= _narrowed(pod["spec"], {"matchExpressions": _on_pools("NotIn", ungate.keep_off)})
        metadata["annotations"] = {KEEPS_OFF: " ".join(sorted(ungate.keep_off))}
    return {"metadata": metadata, "spec": spec}


def agent_config_map(owner: TPUSystem, agent: bundle.Bundle) -> Json:
    data = {PurePosixPath(wire.AGENT_ZIP).name: base64.b64encode(agent.data).decode()}
    return _config_map(
        owner, names.agent_config_map(owner.metadata, agent.sha256), immutable=True, binaryData=data
    )


def operator_config_map(owner: TPUSystem, endpoint: str, authority: str) -> Json:
    data = {"endpoint": endpoint, "ca.crt": authority}
    return _config_map(owner, names.operator_config_map(owner.metadata), data=data)


def _config_map(owner: TPUSystem, name: str, **content: Any) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": _owned_by(owner) | {"name": name}, **content}


def _owned_by(owner: TPUSystem) -> Json:
    reference = {"apiVersion": common.API_VERSION, "kind": system.KIND, "controller": True}
    return {
        "namespace": owner.metadata.namespace,
        "labels": {labels.SYSTEM: labels.shorten(owner.metadata.name)},
        "ownerReferences": [reference | {"name": owner.metadata.name, "uid": owner.metadata.uid}],
    }


def _volume(name: str) -> str:
    return RESERVED_VOLUME_PREFIX + name


def _on_pools(operator: str, pools: Collection[str]) -> list[Json]:
    return [{"key": labels.NODE_POOL, "operator": operator, "values": sorted(pools)}] if pools else []


def _narrowed(spec: Json, rules: dict[str, list[Json]]) -> Json:
    """Terms are alternatives, so a rule that must always hold goes into each of them."""
    if not any(rules.values()):
        return {}
    terms = [
        term | {kind: [*term.get(kind, []), *added] for kind, added in rules.items() if added}
        for term in required_terms(spec) or [{}]
    ]
    affinity = spec.get("affinity", {})
    node_affinity = affinity.get("nodeAffinity", {}) | {REQUIRED: {"nodeSelectorTerms": terms}}
    return {"affinity": affinity | {"nodeAffinity": node_affinity}}
