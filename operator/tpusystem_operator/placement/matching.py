"""Whether the scheduler would let a pod onto a node, as far as selectors, affinity and taints go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tpusystem.model import labels
from tpusystem_operator.facts import Node, Taint

TPU_TOLERATION = {"key": labels.TPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def required_terms(pod_spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    return list(affinity.get(REQUIRED, {}).get("nodeSelectorTerms", []))


class _NodeRule(NamedTuple):
    key: str | None
    """None for the node's name."""
    operator: str
    values: frozenset[str]


class _Effect(NamedTuple):
    """What a rule comes to on the nodes that there are."""

    key: str | None
    takes_absence: bool
    exceptions: frozenset[str]
    """The values that it treats unlike the label's absence."""


_Effects = frozenset[_Effect]


class _Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str


@dataclass(frozen=True)
class Constraints:
    selector: frozenset[tuple[str, str]]
    terms: frozenset[tuple[_NodeRule, ...]]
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

    def tolerating(self, more: Sequence[Mapping[str, Any]]) -> "Constraints":
        # Every pod tolerates a lost node for a while, which makes no such node fit to start on.
        lasting = [one for one in more if "tolerationSeconds" not in one]
        added = Constraints.of({"tolerations": lasting}).tolerations - self.tolerations
        return replace(self, tolerations=self.tolerations | added) if added else self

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


class NodeIndex:
    """Finds the nodes that some constraints select, at a cost for each value of a label and not each node."""

    def __init__(self, nodes: Collection[Node]) -> None:
        self._all = frozenset(node.name for node in nodes)
        self._by_label: dict[str | None, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for node in nodes:
            for key, value in [(None, node.name), *node.labels.items()]:
                self._by_label[key][value].add(node.name)
        self._selected: dict[tuple[_Effects, frozenset[_Effects] | None], frozenset[str]] = {}

    def selected_by(self, constraints: Constraints) -> frozenset[str]:
        """Constraints that differ only in values that no node has share one answer."""
        selector = self._effects(
            _NodeRule(key, "In", frozenset([value])) for key, value in constraints.selector
        )
        terms = frozenset(map(self._effects, filter(None, constraints.terms))) if constraints.terms else None
        if (selector, terms) not in self._selected:
            names = self._meeting(selector)
            if terms is not None:
                names &= frozenset().union(*map(self._meeting, terms))
            self._selected[selector, terms] = names
        return self._selected[selector, terms]

    def _effects(self, rules: Iterable[_NodeRule]) -> _Effects:
        found = set()
        for rule in rules:
            by_value, takes_absence = self._by_label.get(rule.key, {}), _accepts(rule, None)
            # These two treat every value that they do not list as they treat its absence.
            values = by_value.keys() & rule.values if rule.operator in ("In", "NotIn") else by_value
            unlike = frozenset(one for one in values if _accepts(rule, one) != takes_absence)
            found.add(_Effect(rule.key, takes_absence, unlike))
        return frozenset(found)

    def _meeting(self, effects: _Effects) -> frozenset[str]:
        names = self._all
        for key, takes_absence, values in effects:
            unlike = set().union(*(self._by_label[key][value] for value in values))
            names = names - unlike if takes_absence else names & unlike
        return names


def _rules_of(term: Mapping[str, Any]) -> tuple[_NodeRule, ...]:
    keyed = [(rule["key"], rule) for rule in term.get("matchExpressions", [])]
    keyed += [(None, rule) for rule in term.get("matchFields", [])]
    return tuple(_NodeRule(key, rule["operator"], frozenset(rule.get("values", ()))) for key, rule in keyed)


def _meets(rule: _NodeRule, node: Node) -> bool:
    return _accepts(rule, node.name if rule.key is None else node.labels.get(rule.key))


def _accepts(rule: _NodeRule, value: str | None) -> bool:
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
