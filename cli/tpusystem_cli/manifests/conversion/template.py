"""A Job's pod as a system's template."""

from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem_cli.manifests.conversion import variables
from tpusystem_cli.manifests.conversion.job_models import Container, PodSpec
from tpusystem_cli.manifests.conversion.workload import Note, Workload

QUEUE_KEYS = "kueue.x-k8s.io/"
PROVISIONING_KEYS = "provreq.kueue.x-k8s.io/"
"""Kueue reads these, such as a flex-start's duration, from what it queues. For a system, that is the pods."""
SLICE_TOPOLOGY = "cloud.google.com/gke-tpu-slice-topology"

_ABOUT_THE_PROGRAM = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle")
_NO_NAMES = "Workers have no DNS names: TPU_WORKER_HOSTNAMES holds their addresses."
_POD_FIELDS = {
    "subdomain": _NO_NAMES,
    "hostname": _NO_NAMES,
    "setHostnameAsFQDN": _NO_NAMES,
    "nodeName": "Choose nodes with spec.nodePools.",
}


def find_worker(pod: PodSpec, note: Note) -> Container:
    """The container that runs JAX."""
    if taker := next((container for container in pod.init_containers if container.chips), None):
        raise InvalidSpec(
            f"The init container {taker.name} asks for chips, and only the worker can have them."
        )
    with_chips = [container for container in pod.containers if container.chips]
    if not with_chips:
        raise InvalidSpec(f"None of its containers asks for {labels.TPU_RESOURCE}.")
    worker, *others = with_chips
    names = listed(container.name for container in with_chips)
    if any(
        (one.image, one.command, one.args) != (worker.image, worker.command, worker.args) for one in others
    ):
        raise InvalidSpec(
            f"The containers {names} share a host's chips, run different programs, and cannot become one."
        )
    if others:
        note(
            f"The containers {names} share a host's chips, and a worker is one container. "
            f"Only {worker.name} is kept. It gets all of the chips, so there are fewer JAX processes, and "
            "none is bound to a NUMA node."
        )
    if not worker.command:
        raise InvalidSpec(
            f"The container {worker.name} relies on its image's entry point, which a run does not use. "
            "Write that as its `command`."
        )
    return worker


def convert(workload: Workload, worker: Container, worker_variables: list[Json], note: Note) -> Json:
    pod = workload.job.template
    spec = pod.spec.given(
        "containers", "init_containers", "active_deadline_seconds", "node_selector", "tolerations"
    )
    spec.pop("restartPolicy", None)
    for field, advice in _POD_FIELDS.items():
        if spec.pop(field, None):
            note(f"The pod's {field} is left out. {advice}")
    if isinstance(affinity := spec.get("affinity"), dict):
        for kind in ("podAffinity", "podAntiAffinity"):
            if "job" in str(affinity.get(kind)).lower():
                del affinity[kind]
                note(f"The {kind} on a Job's labels is left out: a slice always has one whole pool.")
    ours = (labels.ACCELERATOR, labels.TOPOLOGY, labels.NODE_POOL)
    sidecars = [container for container in pod.spec.containers if not container.chips]
    if sidecars:
        note(f"Sidecars now last as long as the pod, and restart: {listed(c.name for c in sidecars)}.")
    spec |= {
        "nodeSelector": {key: value for key, value in pod.spec.node_selector.items() if key not in ours},
        "tolerations": [one for one in pod.spec.tolerations if one.get("key") != labels.TPU_RESOURCE],
        "initContainers": [_other(container, workload, note) for container in pod.spec.init_containers],
        "containers": [
            _worker(worker, worker_variables, note),
            *(_other(c, workload, note) for c in sidecars),
        ],
    }
    provisioning = {
        key: value
        for key, value in workload.metadata.annotations.items()
        if key.startswith(PROVISIONING_KEYS)
    }
    metadata = {
        "labels": {
            key: value for key, value in pod.metadata.labels.items() if not key.startswith(QUEUE_KEYS)
        },
        "annotations": {
            key: value for key, value in pod.metadata.annotations.items() if key != SLICE_TOPOLOGY
        }
        | provisioning,
    }
    return without_empty({"metadata": without_empty(metadata), "spec": without_empty(spec)})


def without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _worker(container: Container, env: list[Json], note: Note) -> Json:
    fields = container.given("name", "image", "command", "args", "working_dir", "env", "resources")
    for field in _ABOUT_THE_PROGRAM:
        if fields.pop(field, None):
            note(f"The {field} of {container.name} is left out: the container outlives the program.")
    resources = container.resources.given()
    for kind in ("limits", "requests"):
        resources.get(kind, {}).pop(labels.TPU_RESOURCE, None)
    # Unless the template says otherwise, a worker drops the capabilities that a Job's container has.
    security = container.security_context
    security = security if security.get("privileged") else {"capabilities": {}} | security
    own = {"env": env, "resources": without_empty(resources), "securityContext": security}
    return without_empty({"name": labels.WORKER_CONTAINER, **fields, **own})


def _other(container: Container, workload: Workload, note: Note) -> Json:
    fields = container.given("env") | without_empty(
        {"env": variables.convert(container, workload, False, note)}
    )
    if container.name == labels.WORKER_CONTAINER:
        fields["name"] = f"{container.name}-sidecar"
        note(f"The container {container.name} is now {fields['name']}: that name is the one that runs JAX.")
    return fields
