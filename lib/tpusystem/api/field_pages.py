"""Builds the manual's pages of spec fields and status fields from the CRDs."""

import json
from collections.abc import Iterator

from tpusystem.api.crds import Schema

_SPEC_INTRODUCTION = """\
# Spec fields

These are the fields that you set under `spec` in a manifest. The operator answers in the
[status fields](status.md). [Concepts](../explanation/concepts.md) explains systems, runs and workers, and
[Limits](limits.md) has the largest allowed values. On a cluster, `kubectl explain tpurun.spec` prints the
same text.

A field that is required inside an optional object is needed only if you set that object."""

_STATUS_INTRODUCTION = """\
# Status fields

The operator writes these fields under `status`. `kubectl tpu status NAME` shows the important ones, and
`kubectl get tpurun NAME -o yaml` shows all of a run's. [Spec fields](spec.md) lists what you can set, and
[Reasons](reasons.md) explains the values of `reason`.

The descriptions use these terms:

- An *attempt* is one start of a run's command on all workers.
- An *epoch* is one start of a system's JAX processes. Its number grows whenever they all start again.
- A *launch* is one call of a compiled computation that spans all hosts, such as a training step.
- A *culprit* is a worker that caused a failure."""


def spec_page(definitions: list[Schema]) -> str:
    lines = [_SPEC_INTRODUCTION]
    for definition in definitions:
        names, schema = definition["spec"]["names"], _schema(definition)
        lines += ["", f"## {names['kind']}", ""]
        lines += [f"{schema['description']} Its short name is `{names['shortNames'][0]}`.", ""]
        lines += [schema["properties"]["spec"]["description"], ""]
        lines += ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
        for path, field, is_required in _fields(schema["properties"]["spec"]):
            default = "required" if is_required else _default(field)
            lines.append(f"| `{path}` | {_type(field)} | {default} | {field['description']} |")
    return "\n".join(lines) + "\n"


def status_page(definitions: list[Schema]) -> str:
    lines = [_STATUS_INTRODUCTION]
    for definition in definitions:
        lines += ["", f"## {definition['spec']['names']['kind']}", ""]
        lines += ["| Field | Type | Meaning |", "|---|---|---|"]
        for path, field, _ in _fields(_schema(definition)["properties"]["status"]):
            lines.append(f"| `{path}` | {_type(field)} | {field['description']} |")
    return "\n".join(lines) + "\n"


def _schema(definition: Schema) -> Schema:
    schema: Schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def _fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema, bool]]:
    """Each field at any depth: its path, its schema, and whether its object requires it."""
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, field, name in schema.get("required", ())
        if "items" in field:
            yield from _fields(field["items"], f"{prefix}{name}[].")
        elif not field.get("x-kubernetes-preserve-unknown-fields"):
            yield from _fields(field, f"{prefix}{name}.")


def _default(field: Schema) -> str:
    return f"`{json.dumps(field['default'])}`" if field.get("default", {}) not in ({}, "") else ""


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field["type"] == "array":
        items = field["items"]
        if items["type"] == "array":
            return "list of lists"
        return f"list of {_type(items)}" + ("" if "enum" in items else "s")
    if "additionalProperties" in field:
        return "map"
    return "time" if field.get("format") == "date-time" else str(field["type"])
