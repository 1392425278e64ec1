"""Sends pods to their pool, Slice or node, and keeps them off others. Only a gated pod can be redirected."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem_operator.facts import Pod
from tpusystem_operator.placement.matching import REQUIRED, required_terms

GATE = "tpusystem.dev/placement"
KEEPS_OFF = "tpusystem.dev/keeps-off"
PINNED_NODE = "tpusystem.dev/node"

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_STRONGEST = 100


@dataclass(frozen=True)
class BadNodes:
    """What the scheduler has to know of suspected hardware, where it chooses the node."""

    confirmed: Collection[str] = ()
    suspected: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.confirmed or self.suspected)

    @property
    def annotations(self) -> dict[str, str]:
        return {KEEPS_OFF: " ".join(sorted(self.confirmed))} if self.confirmed else {}

    def avoided_in(self, spec: Json) -> Json:
        """The affinity that this adds to a pod's spec."""
        barred = narrowed(spec, {"matchFields": on_nodes("NotIn", self.confirmed)})
        return barred | _preferably_off(spec | barred, self.suspected)


@dataclass(frozen=True)
class Ungate:
    """Lifts a pod's scheduling gate, and sends it either to one place or to any pool but `keep_off`."""

    pod: Pod
    selector: Mapping[str, str] = field(default_factory=dict)
    node: str | None = None
    keep_off: frozenset[str] = frozenset()
    nodes_to_keep_off: Collection[str] | None = None
    """The nodes of those pools, where a pod may not name a pool."""
    bad_nodes: BadNodes = field(default_factory=BadNodes)

    @property
    def changes_affinity(self) -> bool:
        return bool(self.node or self.keep_off or self.bad_nodes)


def ungating(ungate: Ungate, pod: Json | None) -> Json:
    """A strategic merge patch. A change of affinity needs `pod`, because that may only be added to."""
    spec: Json = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}
    metadata: Json = {"uid": ungate.pod.uid}
    if ungate.selector:
        spec["nodeSelector"] = dict(ungate.selector)
    elif pod and ungate.node:
        spec |= narrowed(pod["spec"], {"matchFields": on_nodes("In", [ungate.node])})
        metadata["annotations"] = {PINNED_NODE: ungate.node}
    elif pod and ungate.bad_nodes:
        spec |= ungate.bad_nodes.avoided_in(pod["spec"])
        metadata["annotations"] = ungate.bad_nodes.annotations
    elif pod:
        if ungate.nodes_to_keep_off is None:
            spec |= narrowed(pod["spec"], {"matchExpressions": on_pools("NotIn", ungate.keep_off)})
        else:
            spec |= narrowed(pod["spec"], {"matchFields": on_nodes("NotIn", ungate.nodes_to_keep_off)})
        metadata["annotations"] = {KEEPS_OFF: " ".join(sorted(ungate.keep_off))}
    return {"metadata": metadata, "spec": spec}


def is_refusal_to_select_a_pool(message: str) -> bool:
    """GKE's policies for Autopilot and for custom compute classes allow only a few labels in a selector."""
    return "node-affinity-selector-limitation" in message and f"'{labels.NODE_POOL}'" in message


def on_pools(operator: str, pools: Collection[str]) -> list[Json]:
    return [{"key": labels.NODE_POOL, "operator": operator, "values": sorted(pools)}] if pools else []


def on_nodes(operator: str, nodes: Collection[str]) -> list[Json]:
    """A rule about a name takes only one value."""
    return [{"key": "metadata.name", "operator": operator, "values": [node]} for node in sorted(nodes)]


def narrowed(spec: Json, rules: dict[str, list[Json]]) -> Json:
    """Terms are alternatives, so a rule that must always hold goes into each of them."""
    if not any(rules.values()):
        return {}
    terms = [
        term | {kind: [*term.get(kind, []), *added] for kind, added in rules.items() if added}
        for term in required_terms(spec) or [{}]
    ]
    return _with_node_affinity(spec, {REQUIRED: {"nodeSelectorTerms": terms}})


def _preferably_off(spec: Json, nodes: Collection[str]) -> Json:
    if not nodes:
        return {}
    theirs = spec.get("affinity", {}).get("nodeAffinity", {}).get(_PREFERRED, [])
    ours = {"weight": _STRONGEST, "preference": {"matchFields": on_nodes("NotIn", nodes)}}
    return _with_node_affinity(spec, {_PREFERRED: [*theirs, ours]})


def _with_node_affinity(spec: Json, changes: Json) -> Json:
    affinity = spec.get("affinity", {})
    return {"affinity": affinity | {"nodeAffinity": affinity.get("nodeAffinity", {}) | changes}}
