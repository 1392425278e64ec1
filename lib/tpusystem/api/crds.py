"""Builds the CustomResourceDefinitions from the models."""

import ast
import inspect
from itertools import pairwise
from typing import Any, cast

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from tpusystem import version
from tpusystem.api import run, suspect, system
from tpusystem.api.common import GROUP, VERSION, Model
from tpusystem.model import labels

Schema = dict[str, Any]

_AGE = ("Age", "date", ".metadata.creationTimestamp")


class _Generator(GenerateJsonSchema):
    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        """Pydantic would read the fields' docstrings as a model is imported, which slows every command."""
        described, model = super().model_schema(schema), schema["cls"]
        for name, text in _field_docstrings(model).items():
            described["properties"][model.model_fields[name].alias]["description"] = text
        return described

    def encode_default(self, dft: Any) -> Any:
        # An empty object lets the API server fill in each field's own default.
        return {} if isinstance(dft, Model) else super().encode_default(dft)


def _field_docstrings(model: type[Model]) -> dict[str, str]:
    own = (one for one in reversed(model.__mro__) if issubclass(one, Model))
    bodies = (cast(ast.ClassDef, ast.parse(inspect.getsource(one)).body[0]).body for one in own)
    found = {}
    for pair in (pair for body in bodies for pair in pairwise(body)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found


def schema_of(resource: type[Model]) -> Schema:
    """The structural schema that Kubernetes wants: no references, no unions with null."""
    generated = resource.model_json_schema(schema_generator=_Generator)

    def flatten(node: Schema, with_defaults: bool) -> Schema:
        node = dict(node)
        if "anyOf" in node:
            node = node.pop("anyOf")[0] | node
        if "$ref" in node:
            node = generated["$defs"][node.pop("$ref").rpartition("/")[2]] | node
        node.pop("title", None)
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        # Status has one default: kstatus would take a missing observedGeneration for "up to date".
        if "default" in node and (node["default"] is None or not (with_defaults or node["default"] == -1)):
            del node["default"]
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                node[key] = flatten(node[key], with_defaults)
        if "properties" in node:
            node["properties"] = {k: flatten(v, with_defaults) for k, v in node["properties"].items()}
        return node

    return {
        "type": "object",
        "description": generated["description"],
        "required": ["spec"],
        "properties": {
            "spec": flatten(generated["properties"]["spec"], True),
            "status": flatten(generated["properties"]["status"], False) | {"default": {}},
        },
    }


def definitions() -> list[Schema]:
    system_columns = [
        ("Accelerator", "string", ".spec.accelerator"),
        ("Topology", "string", ".status.shape.topology"),
        ("Hosts", "string", ".status.hostsReady"),
        ("Phase", "string", ".status.phase"),
        _AGE,
    ]
    system_details = [
        ("Run", "string", ".status.activeRun.name"),
        ("Epoch", "integer", ".status.epoch"),
        ("Simulated", "boolean", ".status.simulated"),
        ("Message", "string", '.status.conditions[?(@.type=="Ready")].message'),
    ]
    run_columns = [
        # This shows the first of the two that exists. A path must begin with a dot, and only `..` can precede
        # a choice.
        ("System", "string", "..['status.system','spec.system']"),
        ("Phase", "string", ".status.phase"),
        ("Reason", "string", ".status.reason"),
        ("Attempt", "integer", ".status.attempt"),
        _AGE,
    ]
    run_details = [
        ("Message", "string", ".status.message"),
        ("Owner", "string", ".spec.owner"),
        ("Priority", "integer", ".spec.priority"),
    ]
    suspect_columns = [
        ("Kind", "string", ".spec.kind"),
        ("Location", "string", ".status.location"),
        ("State", "string", ".status.state"),
        ("Failures", "integer", ".status.failures"),
        ("Teams", "integer", ".status.teams"),
        _AGE,
    ]
    suspect_details = [("Id", "string", ".spec.id")]
    return [
        _definition(system.TPUSystem, system.PLURAL, "tpus", system_columns, system_details),
        _definition(run.TPURun, run.PLURAL, "tpur", run_columns, run_details),
        _definition(
            suspect.TPUSuspect, suspect.PLURAL, "tpususp", suspect_columns, suspect_details, "Cluster"
        ),
    ]


def _definition(
    resource: type[Model],
    plural: str,
    short_name: str,
    columns: list[tuple[str, str, str]],
    wide_columns: list[tuple[str, str, str]],
    scope: str = "Namespaced",
) -> Schema:
    kind = resource.__name__
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}", "labels": {labels.VERSION: version.VERSION}},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        {"name": name, "type": type_, "jsonPath": path, "priority": priority}
                        for priority, group in enumerate([columns, wide_columns])
                        for name, type_, path in group
                    ],
                    "schema": {"openAPIV3Schema": schema_of(resource)},
                }
            ],
        },
    }
