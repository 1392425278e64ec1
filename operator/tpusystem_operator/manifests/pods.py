"""Builds a system's pods, and the patches that are made to them later."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tpusystem.api import buckets
from tpusystem.api.common import Json, Metadata
from tpusystem.api.local_checkpoints import bytes_in
from tpusystem.api.storage import CLAIM_FOLDER
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import FormedBy, MountedClaim, PodSet
from tpusystem.api.template import RESERVED_VOLUME_PREFIX, mount_of_runs_folder
from tpusystem.model import cubes, environment, labels, topology_variables, wire
from tpusystem.model.orders import GRACE_SECONDS
from tpusystem_operator import kueue, names
from tpusystem_operator.facts import Pod
from tpusystem_operator.manifests import bundle
from tpusystem_operator.manifests.ownership import owned_by, place_labels
from tpusystem_operator.manifests.pinning import GATE, BadNodes, narrowed, on_nodes, on_pools
from tpusystem_operator.placement.matching import REQUIRED, TPU_TOLERATION
from tpusystem_operator.resolved_spec import ResolvedSpec

SPEC_HASH = "tpusystem.dev/spec-hash"

_CLAIM = "tpusystem.dev/claim"
_BUCKET = "tpusystem.dev/bucket-claim"
# GKE refuses a TPU pod that selects no topology, unless it has this annotation.
_WITHOUT_TOPOLOGY = "cloud.google.com/skip-tpu-webhook-check"
_SHARED_MEMORY = "/dev/shm"
_TOKEN_SECONDS = 3600
_AGENT_EXIT_SECONDS = 5
_DEFAULT_IMAGE_USER = 65532
_KEPT_FOR_A_READER = (
    "serviceAccountName",
    "automountServiceAccountToken",
    "imagePullSecrets",
    "securityContext",
)
_READER_REQUESTS = {"cpu": "100m", "memory": "64Mi"}
_READER_LIMITS = {"cpu": "2", "memory": "256Mi"}


@dataclass(frozen=True)
class NewPod:
    name: str
    slice_id: int
    worker_id: int
    selector: Mapping[str, str] = field(default_factory=dict)
    """Pins it to its pool or its Slice."""
    gated: bool = False
    off_cubes: bool = False
    """A cube's nodes have an ordinary pool's labels while they are in somebody's Slice."""
    bad_nodes: BadNodes = field(default_factory=BadNodes)


class Pods:
    """Builds the pods of one set, which must have been made for this spec."""

    def __init__(self, owner: TPUSystem, spec: ResolvedSpec, pod_set: PodSet) -> None:
        assert spec.size and spec.spec_hash == pod_set.spec_hash
        self._owner = owner
        self._set = pod_set
        self._size = spec.size
        self._shape = spec.size.resolve()
        self._metadata = self._shared_metadata(spec.template.get("metadata", {}))
        self._spec = self._shared_spec(spec.template.get("spec", {}))

    def pod(self, new: NewPod, non_root: bool = False) -> Json:
        place = place_labels(new.slice_id, new.worker_id)
        metadata: Json = self._metadata | {"name": new.name, "labels": self._metadata["labels"] | place}
        metadata["annotations"] = metadata["annotations"] | new.bad_nodes.annotations
        spec = dict(self._spec)
        spec["nodeSelector"] = {**spec["nodeSelector"], **new.selector}
        off_cubes = [
            {"key": cubes.MODE, "operator": "NotIn", "values": [cubes.PROVISION_ONLY]}
        ] * new.off_cubes
        spec |= narrowed(spec, {"matchExpressions": off_cubes})
        spec |= new.bad_nodes.avoided_in(spec)
        if new.gated:
            spec["schedulingGates"] = [*spec.get("schedulingGates", []), {"name": GATE}]
        # Kueue wants a group's pods alike, and has its own way of asking for several pools.
        is_first_pod = (
            new.gated and new.worker_id == 0 and self._set.platform is Platform.TPU and self._shape.hosts > 1
        )
        has_several = self._size.slices + self._owner.spec.spare_slices > 1
        if is_first_pod and has_several and not (self._set.queue or self._set.slices_formed_by):
            spec |= self._apart_from_other_first_pods(spec, new.slice_id)
        if non_root:
            spec["securityContext"] = {"runAsNonRoot": True} | spec["securityContext"]
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def mount_of(self, runs_folder: str) -> Json:
        return mount_of_runs_folder(runs_folder, {"spec": self._spec})

    def reader(self, mount: Json) -> Json:
        """A template for a pod that has only this of the workers' mounts, with their identity and no TPU."""
        spec, worker = self._spec, self._spec["containers"][0]
        container = {
            key: worker[key]
            for key in ("name", "image", "imagePullPolicy", "securityContext")
            if key in worker
        }
        container["volumeMounts"] = [mount, {"name": _volume("work"), "mountPath": wire.WORK}]
        # A quota may demand them.
        container["resources"] = {"requests": _READER_REQUESTS, "limits": _READER_LIMITS}
        mounted = {one["name"] for one in container["volumeMounts"]}
        # GKE adds the sidecar that mounts a bucket to pods that have these.
        kept: tuple[str, ...] = ("gke-",)
        if mount["name"] == _volume("runs"):
            # A later claim has the same name, and other files.
            kept += (_CLAIM, _BUCKET)
        annotations = {
            key: text for key, text in self._metadata["annotations"].items() if key.startswith(kept)
        }
        return {
            "metadata": {"annotations": annotations},
            "spec": {
                **{key: spec[key] for key in _KEPT_FOR_A_READER if key in spec},
                "containers": [container],
                "volumes": [volume for volume in spec["volumes"] if volume["name"] in mounted],
            },
        }

    def _apart_from_other_first_pods(self, spec: Json, slice_id: int) -> Json:
        """An autoscaler would pack all first pods into one new pool, and slices would get pools in turn."""
        first_pods = {
            "matchLabels": {labels.SYSTEM: self._metadata["labels"][labels.SYSTEM], labels.WORKER: "0"},
            "matchExpressions": [{"key": labels.SLICE, "operator": "NotIn", "values": [str(slice_id)]}],
        }
        affinity = spec.get("affinity", {})
        theirs = affinity.get("podAntiAffinity", {})
        terms = [*theirs.get(REQUIRED, []), {"labelSelector": first_pods, "topologyKey": labels.NODE_POOL}]
        return {"affinity": affinity | {"podAntiAffinity": theirs | {REQUIRED: terms}}}

    @property
    def _selects_topology_late(self) -> bool:
        """No node of a cube has a topology until its Slice is formed, so Kueue would find no room."""
        return bool(self._set.queue and self._set.slices_formed_by)

    def _shared_metadata(self, theirs: Json) -> Json:
        owner = self._owner.metadata
        metadata = owned_by(owner)
        metadata["labels"] = (
            theirs.get("labels", {}) | metadata["labels"] | kueue.pod_labels(owner, self._set)
        )
        metadata["annotations"] = {
            "kubectl.kubernetes.io/default-container": labels.WORKER_CONTAINER,
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            **theirs.get("annotations", {}),
            **kueue.pod_annotations(self._set, self._shape.hosts * self._size.slices),
            SPEC_HASH: self._set.spec_hash,
        }
        if self._set.slices_formed_by:
            metadata["annotations"][cubes.SLICE_TOPOLOGY] = self._shape.topology
        if self._selects_topology_late:
            metadata["annotations"][_WITHOUT_TOPOLOGY] = "true"
        if claim := self._set.claim:
            marks = {_BUCKET: claim.uid, buckets.SIDECAR: "true"} if claim.bucket else {_CLAIM: claim.uid}
            metadata["annotations"] |= marks
        return metadata

    def _shared_spec(self, theirs: Json) -> Json:
        wanted = self._owner.spec
        containers = theirs.get("containers", [])
        their_worker: Json = next(
            (entry for entry in containers if entry["name"] == labels.WORKER_CONTAINER), {}
        )
        worker = self._worker(their_worker)
        mounted = {mount["name"] for mount in worker["volumeMounts"]}
        volumes = [*(v for v in self._volumes() if v["name"] in mounted), *self._their_volumes(theirs)]
        worker["env"].insert(0, _mounts_in_memory(worker, volumes))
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
            "volumes": volumes,
            "nodeSelector": theirs.get("nodeSelector", {}),
            "securityContext": self._pod_security(theirs, their_worker),
        }
        if self._set.platform is Platform.TPU:
            shape = {labels.ACCELERATOR: self._shape.generation.label}
            shape |= {} if self._selects_topology_late else {labels.TOPOLOGY: self._shape.topology}
            spec["nodeSelector"] = spec["nodeSelector"] | shape
            spec["tolerations"] = [*theirs.get("tolerations", []), TPU_TOLERATION]
        return spec | narrowed(spec, self._node_rules())

    def _node_rules(self) -> dict[str, list[Json]]:
        allowed = self._owner.spec.node_pools
        avoided = [entry.node for entry in self._owner.status.recovery.avoided if entry.node]
        # A slice keeps the pool that it holds, even if spec.nodePools has since been edited to leave it out.
        pools = {*allowed, *self._owner.status.held_pools} if allowed else set()
        if self._set.slices_formed_by is FormedBy.OPERATOR:
            # Placement has chosen the cubes among those pools, and the Slice's name says the rest.
            pools = set()
        return {"matchExpressions": on_pools("In", pools), "matchFields": on_nodes("NotIn", avoided)}

    def _worker(self, theirs: Json) -> Json:
        variables: list[Json] = [
            {"name": wire.POD_UID, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
            {"name": wire.SYSTEM_UID, "value": self._owner.metadata.uid},
            {
                "name": wire.DISK_BYTES,
                "valueFrom": {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}},
            },
            {"name": wire.MEMORY_BYTES, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
        ]
        resources = dict(theirs.get("resources", {}))
        if self._set.platform is Platform.TPU:
            resources["limits"] = resources.get("limits", {}) | {
                labels.TPU_RESOURCE: self._shape.chips_per_host
            }
        else:
            variables.append({"name": wire.CPU_DEVICES, "value": str(self._shape.devices_per_host)})
        if self._set.slices_formed_by:
            own = {variable["name"] for variable in theirs.get("env", [])}
            of_the_shape = topology_variables.of(self._shape).items()
            variables += [{"name": name, "value": value} for name, value in of_the_shape if name not in own]
        their_mounts = theirs.get("volumeMounts", [])
        mounts = [
            {
                "name": _volume("agent"),
                "mountPath": str(PurePosixPath(wire.AGENT_ZIP).parent),
                "readOnly": True,
            },
            {"name": _volume("credentials"), "mountPath": wire.CREDENTIALS, "readOnly": True},
            {"name": _volume("secrets"), "mountPath": wire.SECRETS, "readOnly": True},
            {"name": _volume("work"), "mountPath": wire.WORK},
        ]
        if self._set.claim:
            mounts.append({"name": _volume("runs"), "mountPath": CLAIM_FOLDER})
        if local := self._owner.spec.local_checkpoints:
            mounts.append({"name": _volume("checkpoints"), "mountPath": local.path})
            variables.append({"name": environment.LOCAL_CHECKPOINT_DIR, "value": local.path})
            variables.append({"name": environment.LOCAL_CHECKPOINT_BYTES, "value": str(bytes_in(local.size))})
        if all(mount["mountPath"].rstrip("/") != _SHARED_MEMORY for mount in their_mounts):
            mounts.append({"name": _volume("shm"), "mountPath": _SHARED_MEMORY})
            variables.append({"name": environment.OWN_SHM, "value": "1"})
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
        owner, local = self._owner.metadata, self._owner.spec.local_checkpoints
        token = {"audience": wire.AUDIENCE, "expirationSeconds": _TOKEN_SECONDS, "path": "token"}
        sources = [{"serviceAccountToken": token}, {"configMap": {"name": names.operator_config_map(owner)}}]
        return [
            {"name": _volume("agent"), "configMap": {"name": names.agent_config_map(owner, self._set.agent)}},
            {"name": _volume("credentials"), "projected": {"sources": sources}},
            {
                "name": _volume("secrets"),
                "secret": {"secretName": labels.secret_name(owner.name), "optional": True},
            },
            {"name": _volume("work"), "emptyDir": {}},
            {"name": _volume("shm"), "emptyDir": {"medium": "Memory"}},
            {
                "name": _volume("checkpoints"),
                "emptyDir": {"medium": "Memory", "sizeLimit": local and local.size},
            },
            {"name": _volume("runs"), "persistentVolumeClaim": {"claimName": labels.RUNS_CLAIM}},
        ]

    def _their_volumes(self, theirs: Json) -> Iterator[Json]:
        """A bucket that can be written gets the options without which checkpoints fail or look stale."""
        folder = self._owner.spec.runs_folder
        of_runs = mount_of_runs_folder(folder, {"spec": theirs})["name"] if folder else None
        for volume in theirs.get("volumes", []):
            if theirs.get("hostNetwork") and "serviceAccountName" in theirs:
                volume = buckets.with_the_pods_account(volume)
            yield buckets.with_missing_options(volume, holds_runs=volume["name"] == of_runs)


def claim_in(annotations: Mapping[str, str]) -> MountedClaim | None:
    """The claim that a worker, or a run's reader, mounts."""
    uid = annotations.get(_BUCKET) or annotations.get(_CLAIM)
    return MountedClaim(uid=uid, bucket=_BUCKET in annotations) if uid else None


def reclaiming(owner: Metadata, pod: Pod) -> Json:
    """A strategic merge patch that gives a pod its labels and its owner back."""
    metadata: Json = owned_by(owner) | {"uid": pod.uid}
    metadata["labels"] |= place_labels(pod.slice_id, pod.worker_id)
    return {"metadata": metadata}


def _volume(name: str) -> str:
    return RESERVED_VOLUME_PREFIX + name


def _mounts_in_memory(worker: Json, volumes: list[Json]) -> Json:
    in_memory = {one["name"] for one in volumes if (one.get("emptyDir") or {}).get("medium") == "Memory"}
    paths = [mount["mountPath"] for mount in worker["volumeMounts"] if mount["name"] in in_memory]
    # The kubelet would expand $(NAME).
    return {"name": wire.IN_MEMORY, "value": json.dumps(paths).replace("$", "$$")}
