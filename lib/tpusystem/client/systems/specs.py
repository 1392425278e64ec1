"""Turns keyword arguments into specs, refusing here what the operator would refuse later."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from tpusystem.api.common import Model
from tpusystem.api.problems import describe
from tpusystem.api.run import RunSpec
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.validation import check_run, check_size, check_system, expected_replication
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource
from tpusystem.client.systems.exposed_tokens import refuse_exposed_tokens
from tpusystem.client.systems.field_names import errors_naming_keywords
from tpusystem.client.systems.own_secrets import own_values
from tpusystem.model.catalog import read_accelerator
from tpusystem.model.errors import InvalidSpec

_Spec = TypeVar("_Spec", bound=Model)


def system_spec(fields: Mapping[str, Any]) -> Resource:
    """Returns only the given fields, because the CRD fills in the defaults."""
    with errors_naming_keywords(fields):
        return _checked_system(fields)


def system_changes(current: SystemSpec, fields: Mapping[str, Any]) -> list[Resource]:
    """A JSON Patch that replaces each given field as a whole, and drops what belonged to the old shape."""
    before = _given(current)
    changes = {_alias(name): value for name, value in fields.items() if value is not None}
    dropped = set()
    if changes.get("accelerator", current.accelerator) != current.accelerator:
        dropped.add("chipsPerHost")
        named = read_accelerator(str(changes["accelerator"]))
        if named.cores or named.topology or named.chips_per_host not in (None, 4):
            dropped.add("topology")
    if changes.get("topology", current.topology) != current.topology:
        dropped.add("chipsPerHost")
    with errors_naming_keywords(fields):
        after = _checked_system({key: value for key, value in before.items() if key not in dropped} | changes)
    return [
        *({"op": "remove", "path": f"/spec/{key}"} for key in before if key not in after),
        *({"op": "add", "path": f"/spec/{key}", "value": after[key]} for key in changes),
    ]


def run_spec(fields: Mapping[str, Any]) -> Resource:
    """The spec's `secrets` lists both the submitter's own secrets and the shared ones."""
    values = own_values(fields)
    if isinstance(fields.get("secrets"), Mapping):
        fields = {**fields, "secrets": list(fields["secrets"]) or None}
    with errors_naming_keywords(fields):
        spec = _parsed(RunSpec, fields)
        check_run(spec)
    refuse_exposed_tokens(given := _given(spec), values)
    return given


def check_run_fits(run: Resource, system: Resource) -> None:
    """The operator would fail the run too, but its message would name manifest fields, not keywords."""
    if "minSlices" in run:
        parsed = parse(TPUSystem, system)
        with errors_naming_keywords(()):
            check_size(_parsed(RunSpec, run), parsed.spec, parsed.metadata.labels)


def _checked_system(fields: Mapping[str, Any]) -> Resource:
    spec = _parsed(SystemSpec, fields)
    shape = check_system(spec)
    if spec.replication:
        expected_replication(spec.replication, shape, spec.slices)
    return _given(spec)


def _alias(name: str) -> str:
    field = SystemSpec.model_fields.get(name)
    return (field and field.alias) or name


def _parsed(model: type[_Spec], fields: Mapping[str, Any]) -> _Spec:
    try:
        return model.model_validate({k: v for k, v in fields.items() if v is not None}, extra="forbid")
    except ValidationError as error:
        raise InvalidSpec(describe(error, under="spec")) from None


def _given(spec: Model) -> Resource:
    return spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
