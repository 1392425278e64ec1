"""Writes the files that are derived from the models: `python -m tpusystem.api.generate CHECKOUT`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from tpusystem.api.crds import Schema, definitions

_NOTICE = "Generated from lib/tpusystem/api by `make generate`."


def generated_files() -> dict[str, str]:
    """Contents by path within the checkout."""
    files = {}
    reference = [f"<!-- {_NOTICE} -->", "", "# Field reference", "", "`kubectl explain` gives the same text."]
    for definition in definitions():
        names = definition["spec"]["names"]
        # A trip through JSON leaves no shared objects for YAML to write as anchors.
        plain = json.loads(json.dumps(definition))
        text = f"# {_NOTICE}\n" + yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=110)
        files[f"crds/{names['plural']}.yaml"] = text
        # Helm packages only what lies inside the chart.
        files[f"charts/tpusystem/files/{names['plural']}.yaml"] = text
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        reference += [
            "",
            f"## {names['kind']}",
            "",
            f"{schema['description']} Short name: `{names['shortNames'][0]}`.",
        ]
        for part, fields in schema["properties"].items():
            reference += ["", f"### {part}", "", "| field | type | default | meaning |", "|---|---|---|---|"]
            reference += _rows(fields, "")
    files["docs/reference.md"] = "\n".join(reference) + "\n"
    return files


def _rows(schema: Schema, prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = f"`{json.dumps(field['default'])}`" if field.get("default", {}) != {} else ""
        if name in schema.get("required", ()) and not prefix:
            default = "required"
        yield f"| `{prefix}{name}` | {_type(field)} | {default} | {field['description']} |"
        if "items" in field:
            yield from _rows(field["items"], f"{prefix}{name}[].")
        elif not field.get("x-kubernetes-preserve-unknown-fields"):
            yield from _rows(field, f"{prefix}{name}.")


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field["type"] == "array":
        return f"list of {_type(field['items'])}s"
    return "time" if field.get("format") == "date-time" else str(field["type"])


if __name__ == "__main__":
    for path, content in generated_files().items():
        target = Path(sys.argv[1], path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content, encoding="utf-8")
