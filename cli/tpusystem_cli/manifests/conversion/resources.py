"""Builds the TPUSystem and the TPURun that do what a workload does."""

import re

from tpusystem.api.common import API_VERSION, Json
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.model import labels
from tpusystem_cli.manifests.conversion import command, template, variables
from tpusystem_cli.manifests.conversion.shapes import ShapeFlags, shape_of
from tpusystem_cli.manifests.conversion.template import PROVISIONING_KEYS, QUEUE_KEYS, without_empty
from tpusystem_cli.manifests.conversion.workload import Note, Workload

# A slice has a pool to itself in any case, and kubectl's note is about the old object.
_NOT_ABOUT_US = (
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_BARE_PYTHON = re.compile(r"(.*/library/)?python([:@].*)?")


def convert(workload: Workload, flags: ShapeFlags, note: Note) -> tuple[Json, Json]:
    pod = workload.job.template
    worker, shape = template.find_worker(pod.spec, note), shape_of(workload, flags, note)
    env = variables.convert(worker, workload, True, note)
    if _BARE_PYTHON.fullmatch(worker.image):
        note(f"The image {worker.image} has no JAX, which the checks need before a run. Use one that has.")
    own_labels = {key: value for key, value in pod.metadata.labels.items() if key.startswith(QUEUE_KEYS)}
    own_labels |= workload.metadata.labels
    # Kueue suspends a Job until it admits it.
    is_queued = any(key.startswith(QUEUE_KEYS) for key in own_labels)
    pool = pod.spec.node_selector.get(labels.NODE_POOL)
    system = {
        "accelerator": shape.generation.name,
        "topology": shape.topology,
        "chipsPerHost": shape.chips_per_host if shape.topology == "2x4" else None,
        "slices": workload.copies if workload.copies > 1 else None,
        "nodePools": [pool] if pool else None,
        "state": "Shutdown" if workload.is_suspended and not is_queued else None,
        "idleShutdownSeconds": 0,
        "image": worker.image,
        "template": template.convert(workload, worker, env, note),
    }
    deadlines = (workload.job.active_deadline_seconds, pod.spec.active_deadline_seconds)
    may_restart = workload.max_restarts and workload.restart_on != []
    words = [*worker.command, *worker.args]
    run = {
        "system": workload.name,
        "command": command.expanded(words, variables.known_values(worker, env), bool(worker.env_from)),
        "workingDir": worker.working_dir,
        "maxRestarts": workload.max_restarts if may_restart else None,
        "restartOnExitCodes": workload.restart_on if may_restart else None,
        "timeoutSeconds": min(filter(None, deadlines), default=None),
        "gracePeriodSeconds": pod.spec.termination_grace_period_seconds,
        "ttlSecondsAfterFinished": workload.ttl_seconds,
    }
    run_labels = {key: value for key, value in own_labels.items() if not key.startswith(QUEUE_KEYS)}
    return _manifest(SYSTEMS.name, workload, own_labels, system), _manifest(
        RUNS.name, workload, run_labels, run
    )


def _manifest(kind: str, workload: Workload, own_labels: dict[str, str], spec: Json) -> Json:
    theirs = workload.metadata
    annotations = {
        key: value
        for key, value in theirs.annotations.items()
        if key not in _NOT_ABOUT_US and not key.startswith(PROVISIONING_KEYS)
    }
    metadata = {
        "name": workload.name,
        "namespace": theirs.namespace,
        "labels": own_labels,
        "annotations": annotations,
    }
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": without_empty(metadata),
        "spec": without_empty(spec),
    }
