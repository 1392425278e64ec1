"""The checks of `doctor`. One that the user has no right to make gives a warning, and the rest go on."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from tpusystem.api.common import API_VERSION, unix_time
from tpusystem.api.pools import Pool
from tpusystem.api.storage import UNBOUND, flaw_of_claim, is_bound
from tpusystem.client.client import Client
from tpusystem.client.diagnostics import versions
from tpusystem.client.diagnostics.versions import OPERATOR_SELECTOR
from tpusystem.client.errors import Forbidden, NotInstalled
from tpusystem.client.kube import kinds
from tpusystem.client.kube.rights import EXEC_VERBS, is_allowed
from tpusystem.client.kube.server import PARALLEL_REQUESTS, Resource
from tpusystem.client.systems.pools import published_pools
from tpusystem.client.systems.storage import describe_volume
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem_cli.commands.cluster import gke_checks
from tpusystem_cli.commands.cluster.find_pools import find_pools
from tpusystem_cli.commands.cluster.severity import Answer, Severity
from tpusystem_cli.console.terminal import age, count
from tpusystem_cli.views.pools import pool_as_data

NOT_SUPPORTED = (
    "two NUMA-bound containers per host",
    "Pathways",
)

_Rights = tuple[tuple[kinds.ResourceKind, str, tuple[str, ...]], ...]

_NEEDED: _Rights = (
    (kinds.SYSTEMS, "", ("get", "list", "watch", "create", "patch", "delete")),
    (kinds.RUNS, "", ("get", "list", "watch", "create", "patch", "delete")),
    (kinds.CONFIG_MAPS, "", ("get", "list", "create", "patch", "delete")),
    (kinds.PODS, "log", ("get",)),
)
_OPTIONAL: dict[str, _Rights] = {
    "exec, shell, cp, debug, port-forward, run -i and whole logs": ((kinds.PODS, "exec", EXEC_VERBS),),
    "reading a runsFolder while its system has no pods": ((kinds.PODS, "", ("get", "create", "delete")),),
    "storing secrets": ((kinds.SECRETS, "", ("get", "create", "patch")),),
}
_CLOCK_SKEW_SECONDS = 60


@dataclass(frozen=True)
class DoctorCheck:
    subject: str
    verdict: Severity
    message: str


@dataclass
class DoctorReport:
    checks: list[DoctorCheck] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)

    def to_data(self) -> dict[str, Any]:
        return {
            "findings": [asdict(check) for check in self.checks],
            "pools": list(map(pool_as_data, self.pools)),
            "notSupported": NOT_SUPPORTED,
        }


def run_checks(client: Client) -> DoctorReport:
    version = client.server.get("/version").get("gitVersion")
    report = DoctorReport(
        [DoctorCheck("Cluster", Severity.OK, f"Kubernetes {version} at {client.server.address}")]
    )
    questions: dict[str, Callable[[], Iterator[Answer]]] = {
        "CRDs": lambda: _crds(client),
        "Operator": lambda: _operator(client),
        "Versions": lambda: _versions(client),
        "Permissions": lambda: _permissions(client),
        "Storage": lambda: _storage(client),
        "TPU pools": lambda: _pools(client, report.pools),
        "Dynamic slicing": lambda: gke_checks.dynamic_slicing(client, report.pools, _operators(client)),
        "Kueue": lambda: gke_checks.kueue(client),
        "Host network": lambda: gke_checks.host_network(client),
        "Node selectors": lambda: gke_checks.compute_classes(client),
        "Connection": lambda: gke_checks.connection(client),
    }
    for subject, question in questions.items():
        try:
            for verdict, message in question():
                report.checks.append(DoctorCheck(subject, verdict, message))
        except Forbidden as error:
            cause = str(error).partition(" `kubectl")[0]
            report.checks.append(DoctorCheck(subject, Severity.WARNING, f"Cannot tell. {cause}"))
    return report


def _crds(client: Client) -> Iterator[Answer]:
    served = set()
    with suppress(NotInstalled):
        served = {resource["name"] for resource in client.server.get(f"/apis/{API_VERSION}")["resources"]}
    if missing := [
        kind.name for kind in (kinds.SYSTEMS, kinds.RUNS, kinds.SUSPECTS) if kind.plural not in served
    ]:
        yield (
            Severity.PROBLEM,
            f"The cluster has no {listed(missing, 'or')} in {API_VERSION}. Install the Helm chart.",
        )
    else:
        yield (
            Severity.OK,
            f"{kinds.SYSTEMS.name}, {kinds.RUNS.name} and {kinds.SUSPECTS.name} are served as {API_VERSION}.",
        )


def _operators(client: Client) -> Iterator[Resource]:
    return client.server.items(kinds.DEPLOYMENTS.path(), labelSelector=OPERATOR_SELECTOR)


def _operator(client: Client) -> Iterator[Answer]:
    deployments = list(_operators(client))
    if not deployments:
        yield Severity.PROBLEM, f"No Deployment is labelled {OPERATOR_SELECTOR}. Install the Helm chart."
    for deployment in deployments:
        yield _deployment(client, deployment)


def _deployment(client: Client, deployment: Resource) -> Answer:
    namespace, name = deployment["metadata"]["namespace"], deployment["metadata"]["name"]
    if not deployment["status"].get("readyReplicas"):
        advice = f"kubectl -n {namespace} describe pods -l {OPERATOR_SELECTOR}"
        return Severity.PROBLEM, f"{namespace}/{name} has no ready pod. See `{advice}`."
    lease = (client.server.find(kinds.LEASES.path(namespace, name)) or {}).get("spec", {})
    advice = f"See `kubectl -n {namespace} logs deployment/{name}`."
    if not (lease.get("holderIdentity") and lease.get("renewTime")):
        return Severity.PROBLEM, f"{namespace}/{name} runs, but no pod holds its Lease. {advice}"
    renewed = unix_time(lease["renewTime"])
    if time.time() - renewed > lease.get("leaseDurationSeconds", 0) + _CLOCK_SKEW_SECONDS:
        return Severity.PROBLEM, f"{namespace}/{name} last renewed its Lease {age(renewed)} ago. {advice}"
    image = deployment["spec"]["template"]["spec"]["containers"][0]["image"]
    return Severity.OK, f"{namespace}/{name} runs {image} and holds its Lease."


def _versions(client: Client) -> Iterator[Answer]:
    found = versions.read_versions(client.server, client.namespace)
    mismatches = list(versions.mismatches(found))
    yield Severity.WARNING if mismatches else Severity.OK, versions.summary(found)
    for mismatch in mismatches:
        yield Severity.PROBLEM if mismatch.loses_data else Severity.WARNING, mismatch.message


def _permissions(client: Client) -> Iterator[Answer]:
    if gaps := _lacking(client, _NEEDED):
        yield (
            Severity.PROBLEM,
            (
                f"In {client.namespace} you may not {gaps}. "
                "Ask for a Role that allows it, such as the chart's tpusystem-edit."
            ),
        )
    else:
        yield Severity.OK, f"You may manage systems, run code and read its output in {client.namespace}."
    for purpose, rights in _OPTIONAL.items():
        if gaps := _lacking(client, rights):
            yield Severity.WARNING, f"You may not {gaps}, which is needed for {purpose}."


def _storage(client: Client) -> Iterator[Answer]:
    claim = client.server.find(kinds.CLAIMS.path(client.namespace, labels.RUNS_CLAIM))
    if claim is None:
        advice = "Add it with `kubectl tpu storage create`."
        yield (
            Severity.WARNING,
            f"{client.namespace} has none, so results are only on the pods' disks. {advice}",
        )
    elif flaw := flaw_of_claim(claim):
        yield Severity.PROBLEM, flaw
    elif not is_bound(claim):
        yield Severity.WARNING, UNBOUND
    else:
        yield Severity.OK, f"New pods in {client.namespace} keep runs on {describe_volume(claim)}."


def _lacking(client: Client, rights: _Rights) -> str:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        answers = {
            f"{kind.plural}/{part}".rstrip("/"): {
                verb: threads.submit(is_allowed, client.server, client.namespace, kind, part, verb)
                for verb in verbs
            }
            for kind, part, verbs in rights
        }
    lacking = {
        name: [verb for verb, answer in verbs.items() if not answer.result()]
        for name, verbs in answers.items()
    }
    return "; ".join(f"{listed(verbs, 'or')} {name}" for name, verbs in lacking.items() if verbs)


def _pools(client: Client, found: list[Pool]) -> Iterator[Answer]:
    try:
        nodes = list(client.server.items(kinds.NODES.path(), labelSelector=labels.ACCELERATOR))
    except Forbidden:
        yield (
            Severity.WARNING,
            "Cannot tell: you may not list nodes. `kubectl tpu pools` shows which are free.",
        )
        return
    if not nodes:
        yield Severity.WARNING, "There are no TPU nodes. A system waits until a pool is created or scaled up."
        return
    systems: list[Resource] = []
    try:
        with suppress(NotInstalled):
            systems += client.server.items(kinds.SYSTEMS.path())
        others = client.server.items(
            kinds.PODS.path(),
            labelSelector=f"!{labels.SYSTEM}",
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=",
        )
        found += find_pools(nodes, systems, others)
    except Forbidden:
        found += find_pools(nodes, systems, ())
        yield (
            Severity.WARNING,
            "Some holders may be missing below: you may not list all namespaces' systems and pods.",
        )
    # Only the operator knows which machines the TPUSuspects are about.
    with suppress(Forbidden):
        suspected = {
            one.name: one for one in published_pools(client.server, client.namespace) or () if one.suspects
        }
        found[:] = [suspected.get(pool.name, pool) for pool in found]
    for pool in found:
        if pool.unsupported:
            yield Severity.WARNING, f"No system can use {pool.name}. {pool.unsupported}"
    whole, free = sum(pool.whole for pool in found), sum(pool.free_slices > 0 for pool in found)
    yield (
        Severity.OK if whole == len(found) else Severity.WARNING,
        f"{count(len(found), 'pool')}: {whole} whole, {free} free."
        + " A pool that is not whole has nodes that are missing, down or confirmed as bad."
        * (whole < len(found)),
    )
