"""The checks of `doctor` for what GKE and Kueue add to Kubernetes. Each is silent where it does not apply."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tpusystem.api import buckets
from tpusystem.api.pools import Pool
from tpusystem.api.storage import is_a_bucket
from tpusystem.client.client import Client
from tpusystem.client.errors import Forbidden, NotFound, NotInstalled
from tpusystem.client.kube import kinds
from tpusystem.client.kube.server import Resource
from tpusystem.model import cubes, labels
from tpusystem.model.errors import listed
from tpusystem_cli.commands.cluster.severity import Answer, Severity
from tpusystem_cli.console.terminal import count

_COMPUTE_CLASS = "cloud.google.com/compute-class"
_GOOGLES_SLICE_CHECK = "accelerator.gke.io/slice"
_ASKED_BY_THE_SIDECAR = ("cpu", "memory", "ephemeral-storage")
_USUAL_STREAMS = 64


def dynamic_slicing(client: Client, pools: Sequence[Pool], operators: Iterable[Resource]) -> Iterator[Answer]:
    if not (found := [pool for pool in pools if pool.cube]):
        return
    have = f"The cluster has {count(len(found), 'cube')}"
    containers = (one["spec"]["template"]["spec"]["containers"][0] for one in operators)
    if client.server.find(f"/apis/{cubes.API_VERSION}") is None:
        yield Severity.PROBLEM, f"{have}, and no Slice resource. Update it with --enable-slice-controller."
    elif not any("--dynamic-slicing" in one.get("args", ()) for one in containers):
        yield (
            Severity.PROBLEM,
            f"{have}, which no system can use. Upgrade the chart with dynamicSlicing.enabled=true.",
        )
    else:
        yield Severity.OK, f"{have}, and the operator forms Slices on them."


def kueue(client: Client) -> Iterator[Answer]:
    queues: list[Resource] = []
    # A user who may not list them cannot tell whether there is a Kueue at all.
    with suppress(NotFound, Forbidden):
        queues += client.server.items(kinds.LOCAL_QUEUES.path(client.namespace))
    for queue in queues:
        if (name := queue["metadata"]["name"]) == "default":
            yield (
                Severity.WARNING,
                f"The LocalQueue default takes every pod in {client.namespace}. Systems join it as groups, "
                "so they get no spares and always run on all of their slices.",
            )
        if found := client.server.find(kinds.CLUSTER_QUEUES.path(None, queue["spec"]["clusterQueue"])):
            yield from _cluster_queue(client, name, found)


def host_network(client: Client) -> Iterator[Answer]:
    for name, pod in _pod_templates(client):
        volumes = (one.get("csi") for one in pod.get("volumes") or () if isinstance(one, dict))
        as_the_node = any(isinstance(csi, dict) and buckets.uses_the_nodes_account(csi) for csi in volumes)
        if pod.get("hostNetwork") and as_the_node and "serviceAccountName" not in pod:
            yield (
                Severity.WARNING,
                f"{name} has hostNetwork, so it mounts its bucket as the node's service account. "
                "Set serviceAccountName in its template, to use the pod's own.",
            )


def compute_classes(client: Client) -> Iterator[Answer]:
    for system in _systems(client):
        spec = system["spec"]
        if spec.get("nodePools") and _COMPUTE_CLASS in str(spec.get("template")):
            yield (
                Severity.WARNING,
                f"{system['metadata']['name']} has nodePools beside a compute class, which GKE may refuse. "
                "Leave nodePools out.",
            )


def connection(client: Client) -> Iterator[Answer]:
    if (streams := client.server.most_streams) < _USUAL_STREAMS:
        yield (
            Severity.WARNING,
            f"You connect through Connect Gateway, so exec and profile reach {streams} workers at once. "
            "For more, use the cluster's DNS-based endpoint.",
        )


def _cluster_queue(client: Client, local_name: str, queue: Resource) -> Iterator[Answer]:
    spec, title = queue["spec"], f"The ClusterQueue {queue['metadata']['name']}, behind {local_name},"
    covered = {kind for group in spec.get("resourceGroups", ()) for kind in group["coveredResources"]}
    if labels.TPU_RESOURCE not in covered:
        return
    if (lacking := [kind for kind in _ASKED_BY_THE_SIDECAR if kind not in covered]) and _mounts_buckets(
        client
    ):
        yield (
            Severity.WARNING,
            f"{title} does not cover {listed(lacking, 'or')}, which the sidecar of a bucket asks for. Unless "
            "Kueue is set to ignore them, a system that mounts one waits for ever. "
            "Add them to coveredResources.",
        )
    names = (one["name"] for one in spec.get("admissionChecksStrategy", {}).get("admissionChecks", ()))
    checks = filter(None, (client.server.find(kinds.ADMISSION_CHECKS.path(None, name)) for name in names))
    if any(check["spec"]["controllerName"] == _GOOGLES_SLICE_CHECK for check in checks):
        yield (
            Severity.WARNING,
            f"{title} has Google's admission check for Slices, which passes over groups of pods. "
            "Give systems a queue without it. The operator then forms their Slices once they are admitted.",
        )


def _mounts_buckets(client: Client) -> bool:
    claim = client.server.find(kinds.CLAIMS.path(client.namespace, labels.RUNS_CLAIM))
    has_own = any(buckets.DRIVER in str(pod) for _, pod in _pod_templates(client))
    return has_own or bool(claim and is_a_bucket(claim))


def _systems(client: Client) -> list[Resource]:
    with suppress(NotInstalled, Forbidden):
        return list(client.server.items(kinds.SYSTEMS.path(client.namespace)))
    return []


def _pod_templates(client: Client) -> Iterator[tuple[str, Resource]]:
    for system in _systems(client):
        yield system["metadata"]["name"], system["spec"].get("template", {}).get("spec") or {}
