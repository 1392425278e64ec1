"""Turns the API server's raw objects into the facts that decisions read."""

import re
import sys

from tpusystem.api import template
from tpusystem.api.common import Json, unix_time
from tpusystem.api.run import TPURun
from tpusystem.api.system import KIND, TPUSystem
from tpusystem.model import cubes, labels, wire
from tpusystem.model.reports import Reason
from tpusystem_operator import kueue, names
from tpusystem_operator.facts import NODE_SHUTDOWN, Disruption, GkeSlice, Node, Owner, Pod, Taint
from tpusystem_operator.kube import finished_runs
from tpusystem_operator.manifests import bundle, slices
from tpusystem_operator.manifests.ownership import place_labels
from tpusystem_operator.manifests.pinning import GATE, KEEPS_OFF, PINNED_NODE
from tpusystem_operator.manifests.pods import SPEC_HASH, claim_in
from tpusystem_operator.reasons import Remark, SystemReason

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_INSTANCE_ID = "container.googleapis.com/instance_id"
_STARTING = ("ContainerCreating", "PodInitializing")
_NO_SUCH_PROGRAM = re.compile(
    r"exec.*(executable file not found|no such file)|executable file.*not found", re.I
)
_NODE_SHUTDOWN = re.compile(r"node (is )?shut(ting )?down", re.I)

# The API server takes 10,000 levels, and an object is that deep again in its managedFields.
_DEEPEST_JSON = 25_000


def allow_deep_json() -> None:
    """Lists hold many tenants' objects, so one that cannot be decoded would hide them all."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_JSON))


def system(raw: Json) -> TPUSystem:
    given = raw["spec"].get("template")
    if isinstance(given, dict) and template.is_too_deep(given):
        # Replace it with a smaller template that is refused for the same reason, and is safe to recurse into.
        placeholder: Json = {}
        for _ in range(template.MAX_DEPTH):
            placeholder = {"spec": placeholder}
        raw = raw | {"spec": raw["spec"] | {"template": placeholder}}
    return TPUSystem.model_validate(raw)


def run(raw: Json) -> TPURun:
    return finished_runs.slim(TPURun.model_validate(raw))


def node(raw: Json) -> Node:
    status, spec = raw.get("status", {}), raw.get("spec", {})
    ready = _conditions(status).get("Ready", {})
    return Node(
        name=raw["metadata"]["name"],
        # The nodes of a pool repeat each other's labels.
        labels={
            sys.intern(key): sys.intern(value) for key, value in raw["metadata"].get("labels", {}).items()
        },
        chips=int(status.get("allocatable", {}).get(labels.TPU_RESOURCE, "0").replace("k", "000")),
        taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())),
        ready=ready.get("status") == "True",
        cordoned=spec.get("unschedulable", False),
        shutting_down=bool(_NODE_SHUTDOWN.search(ready.get("message", ""))),
        machine=_machine(raw["metadata"]),
        created_at=unix_time(raw["metadata"].get("creationTimestamp", 0)),
    )


def _machine(metadata: Json) -> str:
    """The first two stay with the physical host when its VM is made anew."""
    own = metadata.get("labels", {})
    physical = own.get(labels.PHYSICAL_HOST) or own.get(cubes.id_label("2x2x1"))
    return str(physical or metadata.get("annotations", {}).get(_INSTANCE_ID) or metadata["uid"])


def gke_slice(raw: Json) -> GkeSlice:
    metadata, ready = raw["metadata"], _conditions(raw.get("status", {})).get("Ready", {})
    annotations = metadata.get("annotations", {})
    return GkeSlice(
        name=metadata["name"],
        uid=metadata["uid"],
        partitions=tuple(raw["spec"].get("partitionIds", ())),
        owner=slices.owner_in(metadata),
        state=ready.get("reason") or "SliceNotCreated",
        message=ready.get("message", ""),
        is_deleted="deletionTimestamp" in metadata,
        workload=(annotations.get(cubes.WORKLOAD_NAMESPACE), annotations.get(cubes.WORKLOAD_NAME)),
    )


def concerns_us(raw_pod: Json) -> bool:
    return labels.SYSTEM in raw_pod["metadata"].get("labels", ()) or bool(
        owner(raw_pod) or node_with_chips(raw_pod)
    )


def owner(raw_pod: Json) -> Owner | None:
    """Only a UID counts: a name in an owner reference is whatever the pod's author typed."""
    metadata = raw_pod["metadata"]
    uid = None
    if names.read_pod_name(metadata["name"]):
        # Labels and references can be taken off a pod, and its variables cannot.
        variables = _worker(raw_pod["spec"]["containers"]).get("env", ())
        uid = next((one.get("value") for one in variables if one["name"] == wire.SYSTEM_UID), None)
    uid = uid or _controller_uid(metadata)
    return Owner(metadata["namespace"], uid) if uid else None


def node_with_chips(raw_pod: Json) -> str | None:
    """The node whose chips the pod holds."""
    spec = raw_pod["spec"]
    if "nodeName" not in spec or _is_finished(raw_pod.get("status", {})):
        return None
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    limits = (container.get("resources", {}).get("limits", {}) for container in containers)
    return spec["nodeName"] if any(limit.get(labels.TPU_RESOURCE, "0") != "0" for limit in limits) else None


def pod(raw: Json, its_owner: Owner) -> Pod:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    own_labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    name, conditions = names.read_pod_name(metadata["name"]), _conditions(status)
    slice_id, worker_id = (name.slice_id, name.worker_id) if name else (-1, -1)
    is_marked = own_labels.items() >= place_labels(slice_id, worker_id).items()
    is_marked = is_marked and _controller_uid(metadata) == its_owner.uid
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    scheduled = conditions.get("PodScheduled", {})
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    worker, worker_spec = _worker(containers), _worker(spec["containers"])
    last_exit = worker.get("state", {}).get("terminated") or worker.get("lastState", {}).get("terminated")
    running = "running" in worker.get("state", {})
    group, selector = kueue.read_group(own_labels), spec.get("nodeSelector", {})
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        slice_id=slice_id,
        worker_id=worker_id,
        node=spec.get("nodeName"),
        address=status.get("podIP"),
        gated=GATE in gates,
        other_gates=tuple(gate for gate in gates if gate != GATE),
        pinned_to=selector.get(cubes.SLICE) or selector.get(labels.NODE_POOL),
        pinned_node=annotations.get(PINNED_NODE),
        keeps_off=frozenset(map(sys.intern, annotations.get(KEEPS_OFF, "").split())),
        unschedulable=scheduled.get("message") if scheduled.get("reason") == "Unschedulable" else None,
        trouble=_missing_python(worker, last_exit) or next(filter(None, map(_trouble, containers)), None),
        running=running,
        exited=last_exit is not None and not running,
        out_of_memory=last_exit is not None and last_exit.get("reason") == "OOMKilled",
        exited_at=unix_time(last_exit.get("finishedAt")) if last_exit else None,
        restarts=worker.get("restartCount", 0),
        backing_off=worker.get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff",
        disruption=kueue.read_eviction(conditions) or _disruption(status, conditions),
        deletion_deadline=unix_time(metadata.get("deletionTimestamp")),
        grace_seconds=metadata.get("deletionGracePeriodSeconds", 0),
        finished=_is_finished(status),
        marked_as=own_labels.get(labels.SYSTEM) if is_marked else None,
        image=sys.intern(worker_spec.get("image", "")),
        agent=sys.intern(bundle.digest_in(worker_spec.get("command", ()))),
        spec_hash=annotations.get(SPEC_HASH),
        claim=claim_in(annotations),
        queue=kueue.read_queue(own_labels),
        group=group,
        requested=kueue.read_requests(spec) if group else (),
        has_finalizers=bool(metadata.get("finalizers")),
        tolerations=spec.get("tolerations", ()) if worker_id == 0 else (),
        admitted_with=kueue.read_admission(spec, GATE in gates) if group else {},
    )


def _controller_uid(metadata: Json) -> str | None:
    references = metadata.get("ownerReferences", ())
    return next((one["uid"] for one in references if one.get("controller") and one["kind"] == KIND), None)


def _worker(containers: list[Json]) -> Json:
    return next((entry for entry in containers if entry["name"] == labels.WORKER_CONTAINER), {})


def _is_finished(status: Json) -> bool:
    return status.get("phase") in ("Succeeded", "Failed")


def _conditions(status: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in status.get("conditions", ())}


def _missing_python(worker: Json, last_exit: Json | None) -> Remark | None:
    if last_exit and last_exit.get("exitCode") == bundle.PYTHON_TOO_OLD:
        return Remark(Reason.PYTHON_MISSING, last_exit.get("message", "").strip())
    failed_start = last_exit if last_exit and last_exit.get("exitCode") in (127, 128) else {}
    for state in (worker.get("state", {}).get("waiting", {}), failed_start):
        if _NO_SUCH_PROGRAM.search(state.get("message", "")):
            return Remark(Reason.PYTHON_MISSING, state["message"])
    return None


def _trouble(container: Json) -> Remark | None:
    waiting = container.get("state", {}).get("waiting", {})
    reason = waiting.get("reason", _STARTING[0])
    if reason in _STARTING:
        return None
    last_message = container.get("lastState", {}).get("terminated", {}).get("message", "")
    message = (
        f"{reason} in its container {container['name']}: {waiting.get('message', '')} {last_message}".strip()
    )
    pulling = reason in _PULL_FAILURES
    return Remark(SystemReason.IMAGE_PULL_FAILED if pulling else SystemReason.CONTAINER_NOT_STARTING, message)


def _disruption(status: Json, conditions: dict[str, Json]) -> Disruption | None:
    target = conditions.get("DisruptionTarget", {})
    said = target if target.get("status") == "True" else status if status.get("phase") == "Failed" else {}
    if not said.get("reason"):
        return None
    message = said.get("message", "")
    return Disruption(NODE_SHUTDOWN if _NODE_SHUTDOWN.search(message) else said["reason"], message)
