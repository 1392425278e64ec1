"""The NetworkPolicy that keeps other pods from a system's own ports, which have no authentication.

A policy can only allow, and a pod that any policy selects accepts nothing else. So to close a few ports,
ours must allow all others, and that would undo a user's stricter policy. Ours therefore selects only the
pods that no other policy does.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from tpusystem.api.common import Json
from tpusystem.api.selectors import Requirement, SelectorOperator
from tpusystem.api.serving import COORDINATOR_PORTS, LIBTPU_PORT, MEGASCALE_PORT
from tpusystem.api.system import TPUSystem
from tpusystem.model import labels
from tpusystem_operator.manifests.ownership import owned_by
from tpusystem_operator.resolved_spec import ResolvedSpec

_LIBTPU_METRICS_PORT = 8431
_BUCKET_METRICS_PORT = 62990
_LAST_PORT = 65535
_OPPOSITE = {
    SelectorOperator.IN: SelectorOperator.NOT_IN,
    SelectorOperator.NOT_IN: SelectorOperator.IN,
    SelectorOperator.EXISTS: SelectorOperator.DOES_NOT_EXIST,
    SelectorOperator.DOES_NOT_EXIST: SelectorOperator.EXISTS,
}

Selector = tuple[Requirement, ...]


@dataclass(frozen=True, slots=True)
class Policy:
    """A NetworkPolicy that is stored in the cluster."""

    own_spec: Json | None = None
    """Its spec, if the policy is a system's."""
    owners: tuple[str, ...] = ()
    isolates: Selector | None = None
    """The pods that it selects, if it is somebody else's and restricts their ingress."""

    @classmethod
    def of(cls, raw: Json) -> "Policy":
        metadata, spec = raw["metadata"], raw["spec"]
        if metadata["name"] == name_for(metadata.get("labels", {}).get(labels.SYSTEM, "")):
            return cls(spec, tuple(one["uid"] for one in metadata.get("ownerReferences", ())))
        if "Ingress" not in spec["policyTypes"]:
            return cls()
        selector = spec.get("podSelector", {})
        terms = [(key, "In", [value]) for key, value in selector.get("matchLabels", {}).items()]
        terms += [
            (one["key"], one["operator"], one.get("values")) for one in selector.get("matchExpressions", ())
        ]
        # The API server has checked them, and our own limits on selectors must not hide one.
        return cls(
            isolates=tuple(
                Requirement.model_construct(
                    key=key, operator=SelectorOperator(word), values=tuple(values or ()) or None
                )
                for key, word, values in terms
            )
        )


def name_for(system: str) -> str:
    return f"tpusystem-{labels.shorten(system)}-ports"


def for_system(
    system: TPUSystem, resolved: ResolvedSpec, stored: Iterable[Policy], served: int | None = None
) -> Json:
    """`served` is the port of the active run's Service, which is open to its namespace alone."""
    metadata = owned_by(system.metadata) | {"name": name_for(system.metadata.name)}
    own_pods = {"matchLabels": metadata["labels"]}
    theirs = (policy.isolates for policy in stored if policy.isolates is not None)
    exclusions = sorted(set(_exclusions(theirs, _labels_of_pods(system, resolved))), key=str)
    selector = own_pods | (
        {"matchExpressions": [one.to_resource() for one in exclusions]} if exclusions else {}
    )
    ingress: list[Json] = [
        {"from": [{"podSelector": own_pods}]},
        {"ports": _open_ports(system, resolved, served)},
    ]
    if served:
        ingress.append({"from": [{"podSelector": {}}], "ports": [{"protocol": "TCP", "port": served}]})
    spec = {"podSelector": selector, "policyTypes": ["Ingress"], "ingress": ingress}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


def _labels_of_pods(system: TPUSystem, resolved: ResolvedSpec) -> Mapping[str, Iterable[object]]:
    """The values that each label has among them, as far as the spec tells."""
    size = system.status.shape
    assert size
    return {
        **{key: [text] for key, text in resolved.template.get("metadata", {}).get("labels", {}).items()},
        labels.SYSTEM: [labels.shorten(system.metadata.name)],
        labels.SLICE: range(size.slices + system.spec.spare_slices),
        labels.WORKER: range(size.resolve().hosts),
    }


def _exclusions(
    selectors: Iterable[Selector], known: Mapping[str, Iterable[object]]
) -> Iterator[Requirement]:
    """A selector cannot say "or", so one requirement of each is negated: that which the fewest pods meet.

    Whichever it is, and whatever labels a pod is given later, no pod is selected by theirs and by ours.
    """

    def share(requirement: Requirement) -> float:
        key = requirement.key
        pods = [{key: str(value)} for value in known.get(key, ())] or [{}]
        return sum(map(requirement.matches, pods)) / len(pods)

    for selector in selectors:
        if all(share(one) for one in selector if one.key == labels.SYSTEM):
            rarest = min(
                selector or [Requirement(key=labels.SYSTEM, operator=SelectorOperator.EXISTS)], key=share
            )
            yield rarest.model_copy(update={"operator": _OPPOSITE[rarest.operator]})


def _open_ports(system: TPUSystem, resolved: ResolvedSpec, served: int | None) -> list[Json]:
    assert system.status.shape
    closed = {LIBTPU_PORT, *COORDINATOR_PORTS, *filter(None, [served])}
    if system.status.shape.slices > 1:
        closed.add(MEGASCALE_PORT)
    edges = [0, *sorted(closed), _LAST_PORT + 1]
    ranges = [
        {"protocol": "TCP", "port": below + 1, "endPort": above - 1}
        for below, above in pairwise(edges)
        if above - below > 1
    ]
    # Some network plugins take a range for its first port, so the ports that are known of are named too.
    named = {_LIBTPU_METRICS_PORT, _BUCKET_METRICS_PORT, *_declared_ports(resolved.template)} - closed
    single = [{"protocol": "TCP", "port": port} for port in sorted(named)]
    return [*ranges, *single, {"protocol": "UDP"}, {"protocol": "SCTP"}]


def _declared_ports(template: Json) -> Iterator[int]:
    """The API server has yet to judge an edited template, so anything may stand for a port."""
    pod = template.get("spec", {})
    for container in (*pod.get("containers", ()), *pod.get("initContainers", ())):
        ports = container.get("ports")
        for port in ports if isinstance(ports, list) else ():
            number = port.get("containerPort") if isinstance(port, dict) else None
            if type(number) is int and 0 < number <= _LAST_PORT:
                yield number
