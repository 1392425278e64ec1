"""Whether the scheduler would let a pod onto a node, as far as selectors, affinity and taints go."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpusystem.model import labels
from tpusystem_operator.facts import Node, Taint

TPU_TOLERATION = {"key": labels.TPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def required_terms(pod_spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    return list(affinity.get(REQUIRED, {}).get("nodeSelectorTerms", []))


class _Rule(NamedTuple):
    key: str | None
    """None for the node's name."""
    operator: str
    values: frozenset[str]


class _Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str


@dataclass(frozen=True)
class Constraints:
    selector: frozenset[tuple[str, str]]
    terms: frozenset[tuple[_Rule, ...]]
    tolerations: frozenset[_Toleration]

    @classmethod
    def of(cls, pod_spec: Mapping[str, Any]) -> "Constraints":
        tolerations = (
            _Toleration(*(one.get(field, "") for field in _Toleration._fields))
            for one in [*pod_spec.get("tolerations", []), TPU_TOLERATION]
        )
        return cls(
            frozenset(pod_spec.get("nodeSelector", {}).items()),
            frozenset(map(_rules_of, required_terms(pod_spec))),
            frozenset(tolerations),
        )

    def selects(self, node: Node) -> bool:
        return node.labels.items() >= self.selector and (
            not self.terms or any(term and all(_meets(rule, node) for rule in term) for term in self.terms)
        )

    def admits(self, node: Node) -> bool:
        return (
            node.ready and not node.cordoned and self.selects(node) and all(map(self.tolerates, node.taints))
        )

    def tolerates(self, taint: Taint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(
            toleration.effect in ("", taint.effect)
            and toleration.key in ("", taint.key)
            and (toleration.operator == "Exists" or toleration.value == taint.value)
            for toleration in self.tolerations
        )


def _rules_of(term: Mapping[str, Any]) -> tuple[_Rule, ...]:
    keyed = [(rule["key"], rule) for rule in term.get("matchExpressions", [])]
    keyed += [(None, rule) for rule in term.get("matchFields", [])]
    return tuple(_Rule(key, rule["operator"], frozenset(rule.get("values", ()))) for key, rule in keyed)


def _meets(rule: _Rule, node: Node) -> bool:
    value = node.name if rule.key is None else node.labels.get(rule.key)
    if rule.operator in ("In", "NotIn"):
        return (value in rule.values) == (rule.operator == "In")
    if rule.operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (rule.operator == "Exists")
    try:
        [bound] = rule.values
        difference = int(value or "") - int(bound)
    except ValueError:
        return False
    return difference > 0 if rule.operator == "Gt" else rule.operator == "Lt" and difference < 0
