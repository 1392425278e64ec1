"""The cluster's TPU node pools, for a user who may list its nodes."""

from collections import defaultdict
from collections.abc import Iterable

from tpusystem.api.pools import NO_POOL, Pool, PoolNode, summarize
from tpusystem.client.kube.server import Resource
from tpusystem.model import labels


def find_pools(
    nodes: Iterable[Resource], systems: Iterable[Resource], other_pods: Iterable[Resource]
) -> list[Pool]:
    members = defaultdict(list)
    pool_of = {}
    for node in nodes:
        pool = pool_of[node["metadata"]["name"]] = node["metadata"]["labels"].get(labels.NODE_POOL, NO_POOL)
        members[pool].append(node)
    holders: dict[str | None, set[str]] = defaultdict(set)
    taken = set()
    for system in systems:
        status = system.get("status", {})
        for entry in [*status.get("slices", ()), *status.get("spares", ())] if "pods" in status else ():
            taken |= {worker.get("node") for worker in entry.get("workers", ())}
            for pool in entry.get("nodePools", ()):
                holders[pool].add(_title("TPUSystem", system["metadata"]["name"], system))
    for pod in filter(_uses_chips, other_pods):
        owner = next(iter(pod["metadata"].get("ownerReferences", ())), {"kind": "Pod", **pod["metadata"]})
        holders[pool_of.get(pod["spec"].get("nodeName"))].add(_title(owner["kind"], owner["name"], pod))
        taken.add(pod["spec"].get("nodeName"))
    return [
        summarize(name, [_node(node, node["metadata"]["name"] in taken) for node in own], holders[name])
        for name, own in sorted(members.items())
    ]


def _title(kind: str, name: str, resource: Resource) -> str:
    return f"{kind} {resource['metadata']['namespace']}/{name}"


def _uses_chips(pod: Resource) -> bool:
    return any(
        labels.TPU_RESOURCE in one.get("resources", {}).get("limits", {}) for one in pod["spec"]["containers"]
    )


def _node(node: Resource, is_taken: bool) -> PoolNode:
    status = node.get("status", {})
    chips, offered = (
        int(status.get(key, {}).get(labels.TPU_RESOURCE, 0)) for key in ("capacity", "allocatable")
    )
    is_ready = any(one["type"] == "Ready" and one["status"] == "True" for one in status.get("conditions", ()))
    is_usable = is_ready and not node.get("spec", {}).get("unschedulable") and 0 < offered == chips
    return PoolNode(node["metadata"]["labels"], chips, is_usable, is_taken)
