"""Checks manifests as the operator would, and works out the status that each system should reach."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from tpusystem.api import advice
from tpusystem.api.common import API_VERSION, GROUP, Model
from tpusystem.api.observed import shape_status, topology_proto, topology_status
from tpusystem.api.problems import describe
from tpusystem.api.run import RunSpec
from tpusystem.api.system_spec import Platform, SystemSpec
from tpusystem.api.validation import check_admission, check_run, check_system, expected_replication
from tpusystem.client.kube.kinds import RUNS, SYSTEMS, check_name
from tpusystem.model.errors import InvalidSpec, listed, quoted
from tpusystem.model.replication import ReplicationPlan
from tpusystem.model.shape import Shape
from tpusystem.model.topology import Topology
from tpusystem_cli.manifests.documents import read_documents, source_name

_Spec = TypeVar("_Spec", bound=Model)
_TOP_LEVEL = {"apiVersion", "kind", "metadata", "spec", "status"}


@dataclass(frozen=True)
class SystemPlan:
    name: str
    spec: SystemSpec
    shape: Shape
    replication: ReplicationPlan | None

    def topology(self) -> Topology:
        if self.replication:
            return self.replication.assignment.topology
        return Topology.expected(self.shape, self.spec.slices)

    def usable_sizes(self) -> list[int]:
        """The numbers of slices that a run with `minSlices` can be given."""
        return self.replication.usable_sizes() if self.replication else list(range(1, self.spec.slices + 1))

    def to_status(self) -> dict[str, Any]:
        topology = self.topology()
        status: dict[str, Any] = {
            "name": self.name,
            "simulated": self.spec.platform is Platform.CPU,
            "shape": shape_status(self.shape, self.spec.slices).to_resource(),
            "topology": topology_status(topology, self.shape).to_resource(),
            "slices": [
                {"topologyProto": topology_proto(topology, index)} for index in range(self.spec.slices)
            ],
        }
        if self.spec.slices > 1:
            status["usableSlices"] = self.usable_sizes()
        if plan := self.replication:
            status["replication"] = {**plan.to_status(), "assignment": plan.assignment.to_lists()}
        return {
            **status,
            "warnings": [*advice.on_gke(self.spec, self.shape), *(plan.warnings if plan else ())],
        }


@dataclass
class Plans:
    systems: list[SystemPlan] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def plan_files(paths: Iterable[Path]) -> Plans:
    """Goes on after an error, so that one pass finds them all."""
    plans = Plans()
    sources = []
    for path in paths:
        sources.append(source_name(path))
        try:
            manifests = list(flatten_lists(read_documents(path)))
        except InvalidSpec as error:
            plans.errors.append(str(error))
            continue
        for number, manifest in enumerate(manifests, 1):
            try:
                add_to_plans(manifest, plans)
            except InvalidSpec as error:
                plans.errors.append(f"{sources[-1]}, {title_of(manifest) or f'document {number}'}: {error}")
    if not (plans.systems or plans.runs or plans.errors):
        plans.errors.append(f"There is no {SYSTEMS.name} or {RUNS.name} in {listed(sources, 'or')}.")
    return plans


def flatten_lists(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        kind = str(document.get("kind")) if isinstance(document, dict) else ""
        if kind.endswith("List") and isinstance(document.get("items", []), list):
            yield from flatten_lists(document.get("items", []))
        else:
            yield document


def _name(manifest: Any) -> object:
    metadata = manifest.get("metadata") if isinstance(manifest, dict) else None
    return metadata.get("name") if isinstance(metadata, dict) else None


def title_of(manifest: Any) -> str | None:
    name = _name(manifest)
    return f"{manifest['kind']!s:.64} {name!s:.253}" if name and "kind" in manifest else None


def add_to_plans(manifest: Any, plans: Plans) -> None:
    """Raises `InvalidSpec` for a wrong manifest, and skips one of another API group."""
    if not isinstance(manifest, dict) or "kind" not in manifest:
        raise InvalidSpec("It has no `kind`, so it is not a Kubernetes resource.")
    kind, version = str(manifest["kind"]), str(manifest.get("apiVersion", ""))
    ours = (SYSTEMS.name, RUNS.name)
    if not version.startswith(GROUP) and kind.lower() not in map(str.lower, ours):
        return
    if kind not in ours:
        raise InvalidSpec(f"The kind {quoted(kind)} is unknown. Use {listed(ours, 'or')}.")
    if version != API_VERSION:
        raise InvalidSpec(f"apiVersion is {quoted(version) if version else 'missing'}. Use {API_VERSION}.")
    if unknown := sorted(manifest.keys() - _TOP_LEVEL):
        raise InvalidSpec(f"{unknown[0]:.64} is not a known field. Check its spelling and indentation.")
    name = _checked_name(manifest)
    if kind == RUNS.name:
        check_run(_spec(RunSpec, manifest))
        plans.runs.append(name)
    else:
        spec = _spec(SystemSpec, manifest)
        shape, labels = check_system(spec), manifest["metadata"].get("labels")
        check_admission(spec, labels if isinstance(labels, dict) else {})
        replication = expected_replication(spec.replication, shape, spec.slices) if spec.replication else None
        plans.systems.append(SystemPlan(name, spec, shape, replication))


def _checked_name(manifest: dict[str, Any]) -> str:
    name, metadata = _name(manifest), manifest.get("metadata")
    if name is None and isinstance(metadata, dict) and "generateName" in metadata:
        return check_name(f"{metadata['generateName']}xxxxx")
    if name is None:
        raise InvalidSpec("metadata.name is required.")
    if not isinstance(name, str):
        raise InvalidSpec(f"metadata.name must be text. Put {quoted(name)} in quotes.")
    return check_name(name)


def _spec(model: type[_Spec], manifest: dict[str, Any]) -> _Spec:
    if "spec" not in manifest:
        raise InvalidSpec("spec is required. Check its spelling and indentation.")
    try:
        # Strict, because the API server does not take "2" for 2 either.
        return model.model_validate_json(
            json.dumps(manifest["spec"]), strict=True, extra="forbid", by_name=False
        )
    except ValidationError as error:
        raise InvalidSpec(describe(error, under="spec")) from None
