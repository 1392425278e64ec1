"""The TPUSystem and the TPURun that mean what a workload does."""

import re

from tpusystem.api.common import API_VERSION
from tpusystem.client.kinds import RUNS, SYSTEMS
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem_cli.conversion import command, template, variables
from tpusystem_cli.conversion.manifests import Json
from tpusystem_cli.conversion.template import QUEUE_KEYS, SLICE_TOPOLOGY, without_empty
from tpusystem_cli.conversion.workload import Note, Workload

# A slice has a pool to itself in any case, and kubectl's note is about the old object.
_NOT_ABOUT_US = (
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_BARE_PYTHON = re.compile(r"(.*/library/)?python([:@].*)?")


def convert(workload: Workload, note: Note) -> tuple[Json, Json]:
    pod = workload.job.template
    worker, shape = template.find_worker(pod.spec, note), _shape(workload, note)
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


def _shape(workload: Workload, note: Note) -> Shape:
    job, pod = workload.job, workload.job.template
    accelerator = pod.spec.node_selector.get(labels.ACCELERATOR)
    cut_out = pod.metadata.annotations.get(SLICE_TOPOLOGY)
    topology = cut_out or pod.spec.node_selector.get(labels.TOPOLOGY)
    if not (accelerator and topology):
        raise InvalidSpec(f"Its pods must have the nodeSelectors {labels.ACCELERATOR} and {labels.TOPOLOGY}.")
    shape = resolve_shape(accelerator, topology, sum(container.chips for container in pod.spec.containers))
    if cut_out:
        note(f"{SLICE_TOPOLOGY} is left out: a slice is not put together, but is one whole {topology} pool.")
    if {job.parallelism, job.completions or job.parallelism} != {shape.hosts}:
        raise InvalidSpec(
            f"A {shape.topology} slice has {shape.hosts} of these pods, but parallelism is "
            f"{job.parallelism} and completions is {job.completions or job.parallelism}. "
            "A run is one process on every host."
        )
    if shape.hosts > 1 and not workload.is_indexed:
        raise InvalidSpec("Its pods have no indexes, so they form no slice. Set completionMode: Indexed.")
    return shape


def _manifest(kind: str, workload: Workload, own_labels: dict[str, str], spec: Json) -> Json:
    theirs = workload.metadata
    annotations = {key: value for key, value in theirs.annotations.items() if key not in _NOT_ABOUT_US}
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
