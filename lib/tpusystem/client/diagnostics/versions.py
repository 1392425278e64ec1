"""The versions of the client, the operator, the CRDs and the agents, and what to do when they differ."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tpusystem.client.errors import Forbidden, NotInstalled
from tpusystem.client.kube import kinds
from tpusystem.client.kube.server import Resource, Server
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem.version import VERSION

OPERATOR_SELECTOR = "app.kubernetes.io/name=tpusystem"
# Only this release left its Lease and its CRDs without a version.
_UNLABELLED = "0.1.0"


@dataclass(frozen=True)
class Agents:
    system: str
    version: str | None
    """None for agents that the operator knows only to be other than its own."""
    update_themselves: bool


@dataclass(frozen=True)
class Versions:
    """A part is None or empty if the cluster lacks it, or if the user may not read it."""

    client: str
    operator: str | None = None
    chart: str | None = None
    crds: dict[str, str] = field(default_factory=dict)
    agents: tuple[Agents, ...] = ()


@dataclass(frozen=True)
class Mismatch:
    message: str
    loses_data: bool = False


def read_versions(server: Server, namespace: str) -> Versions:
    """The agents are those of the systems in this namespace that have pods."""
    operator = chart = None
    crds: dict[str, str] = {}
    agents: tuple[Agents, ...] = ()
    with suppress(Forbidden):
        if deployment := next(server.items(kinds.DEPLOYMENTS.path(), labelSelector=OPERATOR_SELECTOR), None):
            chart = deployment["metadata"]["labels"].get(labels.VERSION)
            operator = _leaders_version(server, deployment["metadata"])
    with suppress(Forbidden):
        for kind in (kinds.SYSTEMS, kinds.RUNS, kinds.SUSPECTS):
            if crd := server.find(kinds.CRDS.path(name=f"{kind.plural}.{kind.group}")):
                crds[kind.name] = crd["metadata"].get("labels", {}).get(labels.VERSION, _UNLABELLED)
    with suppress(Forbidden, NotInstalled):
        agents = tuple(
            Agents(system["metadata"]["name"], pods.get("agentVersion"), bool(pods.get("agentUpdates")))
            for system in server.items(kinds.SYSTEMS.path(namespace))
            if (pods := system.get("status", {}).get("pods"))
        )
    return Versions(VERSION, operator, chart, crds, agents)


def _leaders_version(server: Server, deployment: Resource) -> str | None:
    lease = server.find(kinds.LEASES.path(deployment["namespace"], deployment["name"]))
    if not (lease and lease.get("spec", {}).get("holderIdentity")):
        return None
    return str(lease["metadata"].get("annotations", {}).get(labels.LEADER_VERSION, _UNLABELLED))


def summary(versions: Versions) -> str:
    crds = listed(sorted(set(versions.crds.values()))) if versions.crds else "unknown"
    agents = sorted({one.version or "older" for one in versions.agents})
    return (
        f"Client {versions.client}, operator {versions.operator or 'unknown'}, CRDs {crds}, "
        f"{f'agents {listed(agents)}' if agents else 'no agents in this namespace'}."
    )


def mismatches(versions: Versions) -> Iterator[Mismatch]:
    """In the order in which to mend them."""
    if operator := versions.operator:
        if versions.chart not in (None, operator):
            yield Mismatch(
                f"The chart is {versions.chart}, but the operator's image holds {operator}. Unless an "
                "upgrade is still under way, image.tag names another release, or a node has kept an old "
                "image under that tag. Set image.tag to a new tag that holds the chart's version."
            )
        yield from _of_crds(versions.crds, operator)
        yield from _of_client(versions.client, "the operator is", operator)
    elif recorded := [one.version for one in versions.agents if one.version]:
        # Most users may not read the operator's Lease, and agents take on their operator's version.
        yield from _of_client(versions.client, "the newest agents are", max(recorded, key=_order))
    yield from _of_agents(versions)


def _of_crds(crds: dict[str, str], operator: str) -> Iterator[Mismatch]:
    if old := [kind for kind, version in crds.items() if _order(version) < _order(operator)]:
        yield Mismatch(
            f"The operator is {operator}, but the cluster has an older CRD for {listed(old)}, and drops the "
            "fields that it lacks. Upgrade the chart with crds.install=true, or run "
            f"`kubectl apply --server-side --force-conflicts -f crds/` in a checkout of {operator}.",
            loses_data=True,
        )
    elif any(_order(version) > _order(operator) for version in crds.values()):
        newest = max(crds.values(), key=_order)
        yield Mismatch(
            f"The CRDs are {newest}, but the operator is {operator} and ignores newer fields. "
            f"Upgrade the operator to {newest}."
        )


def _of_client(client: str, other: str, version: str) -> Iterator[Mismatch]:
    if _order(client) < _order(version):
        yield Mismatch(
            f"This client is {client}, but {other} {version}. Install the client of {version} "
            "in the way that you installed this one."
        )
    elif _order(client) > _order(version):
        yield Mismatch(
            f"This client is {client}, but {other} {version}, so newer options may be refused or ignored. "
            f"Have the operator upgraded, or use the client of {version}."
        )


def _of_agents(versions: Versions) -> Iterator[Mismatch]:
    if stuck := [one.system for one in versions.agents if not one.update_themselves]:
        yield Mismatch(
            f"The agents of {listed(stuck)} are too old to update themselves. Once the operator is upgraded, "
            "fetch the outputs that you need, and run `kubectl tpu shutdown` and `init` for each system."
        )
    # Without a current operator and CRD, no system has a record of its agents' version.
    operator = versions.operator
    if operator in (None, _UNLABELLED) or versions.crds.get(kinds.SYSTEMS.name) == _UNLABELLED:
        return
    if behind := [one.system for one in versions.agents if one.update_themselves and one.version != operator]:
        yield Mismatch(
            f"The agents of {listed(behind)} are not yet the operator's. They update themselves before their "
            "next run. If they do not, `kubectl tpu status NAME` says why."
        )


def _order(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
