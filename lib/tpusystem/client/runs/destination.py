"""Where a run may go: the one system that it names, or any that its selector matches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tpusystem.api.selectors import Selector, check_labels
from tpusystem.client.errors import NotFound
from tpusystem.client.kube.server import Resource
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.model import labels
from tpusystem.model.errors import listed

Labels = str | Mapping[str, str] | Selector
"""A selector as kubectl's `-l` takes it, or labels that must be equal."""


@dataclass(frozen=True)
class Destination:
    systems: list[Resource]
    selector: Selector | None = None

    @property
    def fields(self) -> dict[str, Any]:
        return {"system": self.store} if self.selector is None else {"system_selector": self.selector}

    @property
    def store(self) -> str:
        """The name under which the runs' code is stored."""
        return str(self.systems[0]["metadata"]["name"]) if self.selector is None else labels.ANY_SYSTEM

    @property
    def stem(self) -> str:
        """The prefix of the runs' generated names."""
        return self.store if self.selector is None else "run"


def as_selector(given: Labels) -> Selector:
    if isinstance(given, str):
        return Selector.parse(given)
    if isinstance(given, Selector):
        return given
    check_labels(given)
    return Selector(match_labels=dict(given))


def find_destination(systems: Systems, where: Labels) -> Destination:
    """A string is a system's name, unless it has a character that only a selector can have."""
    if isinstance(where, str) and not any(sign in where for sign in "=(!"):
        return Destination([systems.get(where)])
    selector, everything = as_selector(where), systems.all()
    if matching := [one for one in everything if selector.matches(one["metadata"].get("labels", {}))]:
        return Destination(matching, selector)
    if not everything:
        raise systems.missing(f"with the labels {selector}")
    present = {
        f"{key}={value}" for one in everything for key, value in one["metadata"].get("labels", {}).items()
    }
    theirs = f"Their labels: {listed(sorted(present))}. " if present else ""
    raise NotFound(
        f"No TPUSystem in this namespace has the labels {selector}. {theirs}"
        f"To add one: kubectl label tpus {everything[0]['metadata']['name']} KEY=VALUE"
    )
