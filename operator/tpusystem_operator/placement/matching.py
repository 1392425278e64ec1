"""Whether the scheduler would let a pod onto a node, as far as selectors, affinity and taints go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem.model import labels
from tpusystem_operator.facts import Node, Taint

TPU_TOLERATION = {"key": labels.TPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def required_terms(pod_spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    return list(affinity.get(REQUIRED, {}).get("nodeSelectorTerms", []))


@dataclass(frozen=True)
class Constraints:
    selector: Mapping[str, str]
    terms: Sequence[Mapping[str, Any]]
    tolerations: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, pod_spec: Mapping[str, Any]) -> "Constraints":
        tolerations = [*pod_spec.get("tolerations", []), TPU_TOLERATION]
        return cls(pod_spec.get("nodeSelector", {}), required_terms(pod_spec), tolerations)

    def selects(self, node: Node) -> bool:
        return all(node.labels.get(key) == value for key, value in self.selector.items()) and (
            not self.terms or any(_term_selects(term, node) for term in self.terms)
        )

    def admits(self, node: Node) -> bool:
        return (
            node.ready and not node.cordoned and self.selects(node) and all(map(self._tolerates, node.taints))
        )

    def _tolerates(self, taint: Taint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(
            toleration.get("effect", "") in ("", taint.effect)
            and toleration.get("key", "") in ("", taint.key)
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
            for toleration in self.tolerations
        )


def _term_selects(term: Mapping[str, Any], node: Node) -> bool:
    checks = [_meets(rule, node.labels.get(rule["key"])) for rule in term.get("matchExpressions", [])]
    checks += [_meets(rule, node.name) for rule in term.get("matchFields", [])]
    return bool(checks) and all(checks)


def _meets(rule: Mapping[str, Any], value: str | None) -> bool:
    operator, values = rule["operator"], rule.get("values", [])
    if operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int(values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if operator == "Gt" else difference < 0
    present = value is not None
    outcomes = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": present,
        "DoesNotExist": not present,
    }
    return outcomes.get(operator, False)
