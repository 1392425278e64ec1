"""Stored resources outlive their CRDs, so spec and status only gain optional fields."""

import copy

import pytest
import yaml

from tests.compatibility.fields import Field, breaking_changes
from tpusystem.api.crds import definitions

# Each of these changes which values the API server keeps.
TYPE_KEYS = ("type", "format", "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields")


def released_definitions(tree):
    return [yaml.safe_load(path.read_text()) for path in sorted((tree / "crds").glob("*.yaml"))]


def schemas_of(crds):
    return {
        f"{crd['spec']['names']['kind']}/{version['name']}": version["schema"]["openAPIV3Schema"]
        for crd in crds
        for version in crd["spec"]["versions"]
    }


def describe(path, schema, required=False):
    spelling = " ".join(key if schema[key] is True else schema[key] for key in TYPE_KEYS if schema.get(key))
    yield path, Field(spelling, required, schema.get("default"), schema.get("enum"))
    for name, child in schema.get("properties", {}).items():
        yield from describe(f"{path}.{name}", child, name in schema.get("required", []))
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from describe(f"{path}.*", schema[key])


def fields_of(schemas):
    return {path: field for name, schema in schemas.items() for path, field in describe(name, schema)}


def test_both_resources_keep_every_released_field(release):
    released, current = schemas_of(released_definitions(release)), schemas_of(definitions())

    assert len(released) >= 2
    assert breaking_changes(fields_of(released), fields_of(current)) == []


@pytest.fixture(scope="module")
def first_schemas(first_release):
    return schemas_of(released_definitions(first_release))


def setting(**keys):
    return lambda schema: schema.update(keys)


def adding(name, child, required=()):
    def change(schema):
        schema["properties"][name] = child
        schema["required"] = [*schema.get("required", []), *required]

    return change


def dropping(name):
    return lambda schema: schema["properties"].pop(name)


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("path", "change", "found"),
    [
        ("status", dropping("epoch"), [".epoch is gone"]),
        ("status.slices.*.workers.*", dropping("boot"), [".boot is gone"]),
        ("status.epoch", setting(type="string"), [" was integer and is string"]),
        ("status.idleSince", setting(format="date"), [" was string date-time and is string date"]),
        ("status.coordinator", setting(enum=["a"]), [" has become an enum"]),
        ("status", setting(required=["epoch"]), [".epoch has become required"]),
        ("spec.platform", setting(enum=["tpu", "gpu"]), [" has lost the value 'cpu'"]),
        ("spec.slices", setting(default=2), [" had the default 1 and has 2"]),
        ("spec", adding("zone", TEXT, required=["zone"]), [".zone is new and required"]),
        ("spec", adding("zone", TEXT | {"default": "a"}), []),
        ("status", adding("later", {"type": "object", "properties": {"a": TEXT}, "required": ["a"]}), []),
        ("spec.platform", setting(enum=["tpu", "cpu", "gpu"]), []),
    ],
)
def test_a_planted_change_is_judged(first_schemas, path, change, found):
    changed = copy.deepcopy(first_schemas)
    schema = changed["TPUSystem/v1alpha1"]
    for name in path.split("."):
        schema = schema["items"] if name == "*" else schema["properties"][name]
    change(schema)

    expected = [f"TPUSystem/v1alpha1.{path}{words}" for words in found]
    assert breaking_changes(fields_of(first_schemas), fields_of(changed)) == expected
